#include <temper/core/error.h>
#include <temper/dist/c10d/backends.h>

#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <torch/version.h>

namespace temper::dist {
namespace {

constexpr size_t kFirstBucketBytes = size_t{1} << 20;
constexpr size_t kBucketBytes = size_t{25} << 20;

/// Last layers first, as their gradients arrive. The buckets never change, so that sums are taken
/// in the same order after a resume.
std::vector<std::vector<size_t>> assign_buckets(const std::vector<at::Tensor>& parameters) {
  auto buckets = std::get<0>(
      c10d::compute_bucket_assignment_by_size(parameters, {kFirstBucketBytes, kBucketBytes}));
  std::ranges::reverse(buckets);
  return buckets;
}

/// Gradients are not views of the buckets, because torch::optim's zero_grad() cannot detach those.
class BucketedReducer final : public GradientReducer {
 public:
  BucketedReducer(const c10::intrusive_ptr<c10d::ProcessGroup>& group,
                  const std::vector<at::Tensor>& parameters, bool unused_parameters)
      : reducer_(std::make_unique<c10d::Reducer>(
            parameters, assign_buckets(parameters), group, std::vector<bool>(), kBucketBytes,
            unused_parameters, /*gradient_as_bucket_view=*/false,
            std::unordered_map<size_t, std::string>(), kFirstBucketBytes,
            /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
            ,
            /*bucket_bytes_cap_list=*/std::vector<int64_t>()
#endif
                )) {
  }

  void backward(const at::Tensor& loss) override {
    reducer_->prepare_for_forward();
    reducer_->prepare_for_backward({loss});
    loss.backward();
    try {
      reducer_->check_finalized();
    } catch (const c10::Error&) {
      refuse(
          "some parameters got no gradient from the loss, so the ranks could not average theirs; "
          "if that is intended, set unused_parameters");
    }
  }

 private:
  std::unique_ptr<c10d::Reducer> reducer_;
};

}  // namespace

std::unique_ptr<GradientReducer> bucketed_reducer(
    const c10::intrusive_ptr<c10d::ProcessGroup>& group, const std::vector<at::Tensor>& parameters,
    bool unused_parameters) {
  return std::make_unique<BucketedReducer>(group, parameters, unused_parameters);
}

}  // namespace temper::dist
