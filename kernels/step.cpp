#include <temper/kernels/cpu/kernels.h>
#include <temper/kernels/step.h>

#include <ATen/ATen.h>

namespace temper::kernels {

Stepped step(const at::Tensor& point, const at::Tensor& gradient, const at::Tensor& clean,
             const StepRule& rule) {
  TORCH_CHECK(
      point.dim() >= 2 && point.sizes() == gradient.sizes() && point.sizes() == clean.sizes(),
      "an attack step needs batches of one shape");
  if (!point.is_cpu()) return plain::step(point, gradient, clean, rule);
  Stepped out{at::empty(point.sizes(), point.options()),
              at::empty({point.size(0)}, point.options().dtype(at::kBool))};
  if (point.numel() > 0) {
    cpu::step(out, point.contiguous(), gradient.contiguous(), clean.contiguous(), rule);
  }
  return out;
}

}  // namespace temper::kernels
