#include <temper/kernels/cpu/attention.h>
#include <temper/kernels/cpu/convolution.h>
#include <temper/kernels/cpu/onednn.h>
#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/cpu/rows.h>
#include <temper/kernels/cpu/vector_pointwise.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

namespace temper::kernels {
namespace cpu {
namespace {

/// Null for an undefined tensor.
const float* floats_from(const at::Tensor& tensor, int64_t first) {
  return tensor.defined() ? tensor.const_data_ptr<float>() + first : nullptr;
}

/// Gives `body` each sample's pixels as rows, and where it begins in maps of one pixel and in
/// these.
void for_each_sample(const at::Tensor& maps, const auto& body) {
  const Rows rows{maps.size(2) * maps.size(3), maps.size(1)};
  parallel_for(maps.size(0), rows.count * rows.width, [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample)
      body(rows, sample * rows.width, sample * rows.count * rows.width);
  });
}

/// The algorithm depends on the shape, the batch and the instruction set alone, and on no timing,
/// so that every run rounds alike.
class TunedLayers final : public LayerBackend {
 public:
  explicit TunedLayers(bool bf16) : bf16_(bf16 && cpu_has(dnnl::cpu_isa::avx512_core_bf16)) {}

  std::string name() const override { return "oneDNN"; }

  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    if (is_stem(shape)) return stem_convolution(shape, workspace_);
    // AMX multiplies bf16 so fast that Winograd's transforms would cost more than they save.
    const bool direct = !winograd_pays(shape) || (bf16_ && cpu_has(dnnl::cpu_isa::avx512_core_amx));
    return direct ? direct_convolution(shape, workspace_, bf16_)
                  : winograd_convolution(shape, workspace_, bf16_);
  }

  std::unique_ptr<Pointwise> pointwise(int64_t channels, Activation activation) override {
    return std::make_unique<VectorPointwise>(channels, activation, workspace_, local_grads_);
  }

  at::Tensor sum_of_products(const at::Tensor& maps, const at::Tensor& others) override {
    if (maps.size(1) % kWidestVector != 0) return LayerBackend::sum_of_products(maps, others);
    auto sums = at::zeros({maps.size(0), maps.size(1), 1, 1}, at::kFloat);
    for_each_sample(maps, [&](const Rows& rows, int64_t pixel, int64_t first) {
      add_column_products(rows, maps.const_data_ptr<float>() + first,
                          others.const_data_ptr<float>() + first,
                          sums.mutable_data_ptr<float>() + pixel);
    });
    return sums;
  }

  std::array<at::Tensor, 2> moments(const at::Tensor& left, const at::Tensor& left_centre,
                                    const at::Tensor& right,
                                    const at::Tensor& right_centre) override {
    if (left.size(1) % kWidestVector != 0)
      return LayerBackend::moments(left, left_centre, right, right_centre);
    const auto sums = at::zeros({left.size(0), 2, left.size(1)}, at::kFloat);
    for_each_sample(left, [&](const Rows& rows, int64_t pixel, int64_t first) {
      add_column_moments(
          rows, {left.const_data_ptr<float>() + first, left_centre.const_data_ptr<float>()},
          {right.const_data_ptr<float>() + first, right_centre.const_data_ptr<float>()},
          sums.mutable_data_ptr<float>() + 2 * pixel);
    });
    const auto means = sums.mean(0) / (left.size(2) * left.size(3));
    return {means[0], means[1]};
  }

  at::Tensor gated(const at::Tensor& maps, const at::Tensor& factors,
                   const at::Tensor& addend) override {
    if (maps.size(1) % kWidestVector != 0) return LayerBackend::gated(maps, factors, addend);
    const auto dense = factors.expand({maps.size(0), maps.size(1), 1, 1}).contiguous();
    auto result = workspace_.take(maps.sizes(), at::kFloat);
    for_each_sample(maps, [&](const Rows& rows, int64_t pixel, int64_t first) {
      scale_columns(rows, floats_from(maps, first), floats_from(dense, pixel),
                    {result.mutable_data_ptr<float>() + first, floats_from(addend, first)});
    });
    return result;
  }

  at::Tensor layer_norm(const at::Tensor& maps, double eps,
                        std::vector<at::Tensor>& kept) override {
    const int64_t width = maps.size(1);
    if (width % kWidestVector != 0) return LayerBackend::layer_norm(maps, eps, kept);
    kept = {local_grads_.take(maps.sizes(), at::kFloat),
            at::empty({maps.numel() / width}, at::kFloat)};
    parallel_for(kept[1].numel(), width, [&](int64_t begin, int64_t end) {
      normalise({end - begin, width}, floats_from(maps, begin * width), static_cast<float>(eps),
                {kept[0].mutable_data_ptr<float>() + begin * width,
                 kept[1].mutable_data_ptr<float>() + begin});
    });
    return kept[0];
  }

  at::Tensor layer_norm_backward(const at::Tensor& gradient, const std::vector<at::Tensor>& kept,
                                 const at::Tensor& addend) override {
    const int64_t width = gradient.size(1);
    if (width % kWidestVector != 0)
      return LayerBackend::layer_norm_backward(gradient, kept, addend);
    auto result = workspace_.take(gradient.sizes(), at::kFloat);
    parallel_for(kept[1].numel(), width, [&](int64_t begin, int64_t end) {
      normalise_backward(
          {end - begin, width},
          {kept[0].data_ptr<float>() + begin * width, kept[1].data_ptr<float>() + begin},
          floats_from(gradient, begin * width),
          {result.mutable_data_ptr<float>() + begin * width, floats_from(addend, begin * width)});
    });
    return result;
  }

  at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                       double scale) override {
    return bf16_ ? at::Tensor() : cpu::attention(queries, keys, values, scale, local_grads_);
  }

  /// Small enough for the last level of cache, and large enough to pay for reading the weights.
  int64_t block_size(int64_t widest) const override {
    constexpr int64_t kElementsPerThread = int64_t{1} << 20;
    return at::get_num_threads() * std::clamp<int64_t>(kElementsPerThread / widest, 1, 16);
  }

  /// A thread then never waits for another, and a block's maps stay in its own cache.
  int64_t thread_block_size(int64_t widest, int64_t most_weights) const override {
    constexpr int64_t kElements = 6 << 14;
    return most_weights > kMostNarrowWeights ? 0 : std::clamp<int64_t>(kElements / widest, 1, 24);
  }

  bool trains_faster(const ConvolutionShape& shape, int64_t batch) const override {
    return shape.input[0] >= 32 && winograd_pays(shape, batch / 4);
  }

 private:
  bool bf16_;
  Workspace workspace_;
  /// Apart, because these live until the backward pass and would hold large buffers.
  Workspace local_grads_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<LayerBackend> tuned_cpu_layers(at::ScalarType products) {
  return std::make_unique<cpu::TunedLayers>(products == at::kBFloat16);
}

}  // namespace temper::kernels
