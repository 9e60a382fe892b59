#include <temper/attacks/norms/norm_ball.h>

#include <ATen/ATen.h>

namespace temper {

at::Tensor NormBall::dual_length(const at::Tensor& gradient) const {
  return (gradient * steepest(gradient)).sum(1, true);
}

at::Tensor NormBall::project_in_box(const at::Tensor& clean, const at::Tensor& points,
                                    const at::Tensor& radii) const {
  return (clean + project(points - clean, radii)).clamp(0, 1);
}

at::Tensor NormBall::random_direction(const at::Tensor& like, kernels::RngKey rng,
                                      const at::Tensor& samples) const {
  return keyed_noise(kernels::Distribution::normal, rng, samples, like.sizes(), like.options());
}

at::Tensor NormBall::random_offset(const at::Tensor& direction, const at::Tensor& radii,
                                   kernels::RngKey rng, const at::Tensor& samples) const {
  const auto share =
      keyed_noise(kernels::Distribution::uniform, rng / kernels::Purpose::start_radius, samples,
                  radii.sizes(), radii.options());
  return direction * (share * radii / length(direction).clamp_min(1e-12));
}

at::Tensor NormBall::round(const at::Tensor& offsets, const at::Tensor& radii) const {
  // Rounding towards zero never lengthens an offset.
  return at::where(length(offsets.round()) <= radii, offsets.round(), offsets.trunc());
}

Registry<NormBall>& norms() {
  static Registry<NormBall> registry("norm");
  return registry;
}

}  // namespace temper
