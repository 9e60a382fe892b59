#include <temper/kernels/step.h>

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

namespace temper::kernels::plain {

StepResult step(const at::Tensor& point, const at::Tensor& gradient, const at::Tensor& clean,
                const StepRule& rule) {
  const auto from = point.flatten(1);
  const auto grad = gradient.flatten(1);
  const auto centre = clean.flatten(1);
  const auto bad_gradient = is_bad_gradient(grad);
  const auto eps =
      rule.radii.defined() ? rule.radii.unsqueeze(1) : at::scalar_tensor(rule.eps, at::kDouble);
  const auto size = at::where((eps != rule.eps) & (rule.eps > 0), rule.step_size * eps / rule.eps,
                              rule.step_size);
  at::Tensor to;
  if (rule.norm == Norm::linf) {
    const auto narrow = [&](const at::Tensor& value) {
      return value.to(at::toOpMathType(point.scalar_type()));
    };
    to = from + narrow(size) * grad.nan_to_num(0).sign();
    to = to.clamp(centre - narrow(eps), centre + narrow(eps));
  } else {
    const auto length = [](const at::Tensor& rows) { return rows.norm(2, {1}, true, at::kDouble); };
    const auto direction = at::where(bad_gradient.unsqueeze(1), 0, grad / length(grad));
    const auto offset = from + size * direction - centre;
    const auto shrink = at::where(length(offset) > eps, eps / length(offset), 1);
    to = centre + offset * shrink;
  }
  return {to.to(point.scalar_type()).clamp(0, 1).reshape(point.sizes()), bad_gradient};
}

}  // namespace temper::kernels::plain
