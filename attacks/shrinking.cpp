#include <temper/attacks/shrinking.h>
#include <temper/core/error.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// N×1×size×size. The arguments are N×1×1 uniform draws, but for `applies`.
at::Tensor shrinking_matrix(int64_t size, double least_scale, const at::Tensor& applies,
                            const at::Tensor& for_side, const at::Tensor& for_place) {
  const double least = std::max(1.0, std::floor(static_cast<double>(size) * least_scale));
  const auto side =
      (least + for_side * (static_cast<double>(size) - least)).floor().where(applies, size);
  const auto places = at::arange(size, for_side.options());
  const auto inside = places.unsqueeze(1) - (for_place * (size - side)).floor();
  const auto source = ((inside + 0.5) * size / side - 0.5).clamp(0, size - 1);
  return ((1 - (source - places).abs()).relu() * ((inside >= 0) & (inside < side))).unsqueeze(1);
}

}  // namespace

Shrinking::Shrinking(const at::Tensor& images, double chance, double least_scale,
                     kernels::RngKey rng, const at::Tensor& draws, const at::Tensor& step) {
  if (images.dim() != 4) refuse("input diversity needs images of N×C×H×W");
  const auto uniform = kernels::keyed_noise(kernels::Distribution::uniform, rng, draws,
                                            {images.size(0), 4}, images.options(), step)
                           .view({-1, 4, 1, 1})
                           .unbind(1);
  const auto applies = uniform[0] < chance;
  vertical_ = shrinking_matrix(images.size(2), least_scale, applies, uniform[1], uniform[2]);
  horizontal_ = shrinking_matrix(images.size(3), least_scale, applies, uniform[1], uniform[3]);
}

at::Tensor Shrinking::of(const at::Tensor& images) const {
  const nn::FullPrecision exact(images.device());
  return vertical_.matmul(images).matmul(horizontal_.mT());
}

at::Tensor Shrinking::gradient_before(const at::Tensor& gradient) const {
  const nn::FullPrecision exact(gradient.device());
  return vertical_.mT().matmul(gradient).matmul(horizontal_);
}

}  // namespace temper::attacks
