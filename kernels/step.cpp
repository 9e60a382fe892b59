#include <temper/kernels/launch.h>
#include <temper/kernels/step.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels {

at::Tensor is_bad_gradient(const at::Tensor& gradient) {
  const auto largest = gradient.flatten(1).abs().amax(1);
  return (largest == 0) | ~largest.isfinite();
}

StepResult step(const at::Tensor& point, const at::Tensor& gradient, const at::Tensor& clean,
                const StepRule& rule) {
  TORCH_CHECK(
      point.dim() >= 2 && point.sizes() == gradient.sizes() && point.sizes() == clean.sizes(),
      "an attack step needs batches of one shape");
  const bool linf = rule.norm == Norm::linf;
  const auto fused = [&](const TensorVector& given) {
    const auto next = at::empty(point.sizes(), point.options());
    const auto bad_gradient = at::empty({point.size(0)}, point.options().dtype(at::kBool));
    const int64_t width = row_width(point);
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, point.scalar_type(), "step", [&] {
      launch(bodies::Step<scalar_t>{elements<scalar_t>(next), elements<bool>(bad_gradient),
                                    elements<scalar_t>(given[0]), elements<scalar_t>(given[1]),
                                    elements<scalar_t>(given[2]), width, linf, rule.step_size,
                                    rule.eps, elements<double>(given[3])},
             point.device(), point.size(0), width);
    });
    return TensorVector{next, bad_gradient};
  };
  const auto by_definition = [&](const TensorVector& given) {
    const auto [next, bad_gradient] = plain::step(given[0], given[1], given[2], rule);
    return TensorVector{next, bad_gradient};
  };
  const auto piece =
      std::string(linf ? "the Linf " : "the L2 ") + (rule.step_size > 0 ? "step" : "projection");
  const auto result = run_verified(
      piece, {point.contiguous(), gradient.contiguous(), clean.contiguous(), rule.radii}, fused,
      by_definition);
  return {result[0], result[1]};
}

}  // namespace temper::kernels
