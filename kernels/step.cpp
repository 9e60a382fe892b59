#include <temper/kernels/launch.h>
#include <temper/kernels/step.h>
#include <temper/kernels/vetting.h>

#include <ATen/ATen.h>

namespace temper::kernels {

Stepped step(const at::Tensor& point, const at::Tensor& gradient, const at::Tensor& clean,
             const StepRule& rule) {
  TORCH_CHECK(
      point.dim() >= 2 && point.sizes() == gradient.sizes() && point.sizes() == clean.sizes(),
      "an attack step needs batches of one shape");
  const bool linf = rule.norm == Norm::linf;
  const auto fused = [&](const Tensors& given) {
    const auto next = at::empty(point.sizes(), point.options());
    const auto stalled = at::empty({point.size(0)}, point.options().dtype(at::kBool));
    const int64_t width = c10::multiply_integers(point.sizes().slice(1));
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, point.scalar_type(), "step", [&] {
      launch(bodies::Step<scalar_t>{elements<scalar_t>(next), elements<bool>(stalled),
                                    elements<scalar_t>(given[0]), elements<scalar_t>(given[1]),
                                    elements<scalar_t>(given[2]), width, linf, rule.step_size,
                                    rule.eps, elements<double>(given[3])},
             point.device(), point.size(0), width);
    });
    return Tensors{next, stalled};
  };
  const auto by_definition = [&](const Tensors& given) {
    const auto [next, stalled] = plain::step(given[0], given[1], given[2], rule);
    return Tensors{next, stalled};
  };
  const auto piece =
      std::string(linf ? "the Linf " : "the L2 ") + (rule.step_size > 0 ? "step" : "projection");
  const auto result =
      vetted(piece, {point.contiguous(), gradient.contiguous(), clean.contiguous(), rule.radii},
             fused, by_definition);
  return {result[0], result[1]};
}

}  // namespace temper::kernels
