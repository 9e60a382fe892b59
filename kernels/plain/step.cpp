#include <temper/kernels/step.h>

#include <ATen/ATen.h>

namespace temper::kernels::plain {

Stepped step(const at::Tensor& point, const at::Tensor& gradient, const at::Tensor& clean,
             const StepRule& rule) {
  const auto from = point.flatten(1);
  const auto slope = gradient.flatten(1);
  const auto centre = clean.flatten(1);
  const auto stalled = slope.eq(0).all(1) | ~slope.isfinite().all(1);
  at::Tensor to;
  if (rule.norm == Norm::linf) {
    to = from + rule.step_size * slope.nan_to_num(0).sign();
    to = to.clamp(centre - rule.eps, centre + rule.eps);
  } else {
    const auto length = [](const at::Tensor& rows) { return rows.norm(2, {1}, true, at::kDouble); };
    const auto direction = at::where(stalled.unsqueeze(1), 0, slope / length(slope));
    const auto offset = from + rule.step_size * direction - centre;
    const auto shrink = at::where(length(offset) > rule.eps, rule.eps / length(offset), 1);
    to = (centre + offset * shrink).to(point.scalar_type());
  }
  return {to.clamp(0, 1).reshape(point.sizes()), stalled};
}

}  // namespace temper::kernels::plain
