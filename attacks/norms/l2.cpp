#include <temper/attacks/norms/norm_ball.h>

#include <ATen/ATen.h>

namespace temper {
namespace {

struct L2Ball final : NormBall {
  explicit L2Ball(Options /*options*/) : NormBall("L2", 0.5) {}

  at::Tensor length(const at::Tensor& offsets) const override { return offsets.norm(2, {1}, true); }
  at::Tensor steepest(const at::Tensor& gradient) const override {
    // The squares of a confident sample's gradient would vanish in float32.
    const auto size = length(gradient.to(at::kDouble));
    return at::where(size.isfinite() & (size > 0), gradient / size, 0).to(gradient.dtype());
  }
  at::Tensor project(const at::Tensor& offsets, const at::Tensor& radii) const override {
    return offsets * (radii / length(offsets).clamp_min(1e-30)).clamp_max(1);
  }

  std::optional<double> order() const override { return 2; }
  std::optional<kernels::Norm> kernel() const override { return kernels::Norm::l2; }
};

const bool kL2Added = norms().add<L2Ball>("l2", "the Euclidean length of the change");

}  // namespace
}  // namespace temper
