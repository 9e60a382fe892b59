#include <temper/core/error.h>
#include <temper/kernels/cuda/trial.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/noise.h>
#include <temper/kernels/plain/convolution.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels::cuda {
namespace {

/// A random tensor shaped as `like`, with values in [-1, 1), or with any bytes for a mask.
at::Tensor made_up(const at::Tensor& like, RngKey rng) {
  if (!like.defined()) return like;
  constexpr int64_t kInRow = 4096;
  const int64_t rows = (like.numel() + kInRow - 1) / kInRow;
  const auto options = is_mask(like) ? like.options().dtype(at::kFloat) : like.options();
  const auto draws =
      keyed_noise(Distribution::uniform, rng, at::arange(rows), {rows, kInRow}, options)
          .as_strided(like.sizes(), like.strides());
  return is_mask(like) ? draws.mul_(256).to(at::kByte) : draws.mul_(2).sub_(1);
}

}  // namespace

Trial::Trial(const Job& like) : weights_(like.shape, like.maps.options()), job_(like) {
  uint64_t seed = 0;
  Epilogue& epilogue = job_.epilogue;
  for (auto* tensor : {&job_.maps, &job_.layer_input, &epilogue.bias, &epilogue.scale,
                       &epilogue.shift, &epilogue.added, &epilogue.local_grad})
    *tensor = made_up(*tensor, RngKey(++seed));
  if (job_.pass == Pass::weight_gradient) return;
  const auto weight =
      made_up(plain::empty_weight(job_.shape, job_.maps.options().dtype(at::kFloat)), RngKey(0));
  weights_.load(weight.div_(std::sqrt(weight[0].numel())), {});
  job_.weights = &weights_;
}

std::string Trial::find_fault(const Plan& plan) {
  if (!truth_.output.defined()) truth_ = aten_plan().run(job_);
  const auto type = job_.maps.scalar_type();
  const double tolerance = few_roundings(type == at::kFloat ? at::kHalf : type);  // TF32's
  // Weighted by the outputs, since a ReLU whose input is zero within rounding may open or not.
  const auto local_grads = [&](const EpilogueResults& of, const at::Tensor& weights) {
    return apply_epilogue(weights,
                          {.activation = job_.epilogue.activation, .local_grad = of.local_grad},
                          false)
        .output;
  };
  try {
    const auto found = [&] {
      const UninitialisedAsNan unwritten;
      return plan.run(job_);
    }();
    if (!agrees(found.output, truth_.output, tolerance)) return "its results differ";
    if (truth_.sum.defined() && !agrees(found.sum, truth_.sum, tolerance)) return "its sums differ";
    if (!truth_.local_grad.defined()) return {};
    auto linear = job_;
    linear.epilogue.activation = Activation::none;
    const auto weights = aten_plan().run(linear).output;
    return agrees(local_grads(found, weights), local_grads(truth_, weights), 2 * tolerance)
               ? ""
               : "its slopes differ";
  } catch (const std::exception& error) {
    rethrow_if_hopeless(job_.maps.device());
    return first_line_of(error);
  }
}

double Trial::seconds(const Plan& plan) const {
  constexpr int kRuns = 6;
  const auto runs = [&] {
    for (int i = 0; i < kRuns; ++i) plan.run(job_);
  };
  const auto device = job_.maps.device();
  return std::min(seconds_on_gpu(device, runs), seconds_on_gpu(device, runs)) / kRuns;
}

}  // namespace temper::kernels::cuda
