#include <temper/attacks/norms/norm_ball.h>

#include <ATen/ATen.h>

namespace temper {
namespace {

struct LinfBall final : NormBall {
  explicit LinfBall(Options /*options*/) : NormBall("Linf", 8.0 / 255) {}

  at::Tensor length(const at::Tensor& offsets) const override {
    return offsets.abs().amax(1, true);
  }
  at::Tensor steepest(const at::Tensor& gradient) const override {
    return gradient.nan_to_num(0).sign();
  }
  at::Tensor project(const at::Tensor& offsets, const at::Tensor& radii) const override {
    return offsets.clamp(-radii, radii);
  }

  at::Tensor random_direction(const at::Tensor& like, kernels::RngKey rng,
                              const at::Tensor& samples) const override {
    return keyed_noise(kernels::Distribution::uniform, rng, samples, like.sizes(), like.options())
        .mul_(2)
        .sub_(1);
  }
  at::Tensor random_offset(const at::Tensor& direction, const at::Tensor& radii,
                           kernels::RngKey /*rng*/, const at::Tensor& /*samples*/) const override {
    return direction * radii;
  }
  at::Tensor round(const at::Tensor& offsets, const at::Tensor& radii) const override {
    return project(offsets.round(), radii.floor());
  }

  bool bounds_each_pixel() const override { return true; }
  std::optional<double> order() const override { return HUGE_VAL; }
  std::optional<kernels::Norm> kernel() const override { return kernels::Norm::linf; }
};

const bool kLinfAdded = norms().add<LinfBall>("linf", "the largest change of any pixel");

}  // namespace
}  // namespace temper
