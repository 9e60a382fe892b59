#include <temper/attacks/norms/sparse.h>
#include <temper/kernels/threshold.h>

#include <ATen/ATen.h>

namespace temper {

at::Tensor sign_of_largest(const at::Tensor& gradient) {
  const auto finite = gradient.nan_to_num(0);
  const auto place = finite.abs().argmax(1, true);
  return at::zeros_like(finite).scatter_(1, place, finite.gather(1, place).sign());
}

at::Tensor signs_of_largest(const at::Tensor& gradient, const at::Tensor& counts) {
  const auto finite = gradient.nan_to_num(0);
  const auto sizes = finite.abs();
  const auto signs = finite.sign().mul_(sizes >= kernels::top_threshold(sizes, counts));
  return signs / signs.abs().sum(1, true).clamp_min(1);
}

}  // namespace temper
