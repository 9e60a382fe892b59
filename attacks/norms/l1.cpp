#include <temper/attacks/norms/norm_ball.h>
#include <temper/attacks/norms/sparse.h>
#include <temper/kernels/threshold.h>

#include <ATen/ATen.h>

namespace temper {
namespace {

struct L1Ball final : NormBall {
  explicit L1Ball(Options /*options*/) : NormBall("L1", 12) {}

  at::Tensor length(const at::Tensor& offsets) const override { return offsets.abs().sum(1, true); }

  at::Tensor steepest(const at::Tensor& gradient) const override {
    return sign_of_largest(gradient);
  }

  /// One value cannot take a whole step within [0, 1]. So the step goes to the largest hundredth of
  /// those that can move (Tramèr and Boneh, 2019), and to enough of them to hold the radius.
  at::Tensor ascent(const at::Tensor& gradient, const at::Tensor& points,
                    const at::Tensor& radii) const override {
    const auto can_move = at::where(gradient > 0, points < 1, points > 0);
    return signs_of_largest(gradient.where(can_move, 0),
                            (2 * radii).clamp_min(static_cast<double>(points.size(1)) / 100));
  }

  at::Tensor project(const at::Tensor& offsets, const at::Tensor& radii) const override {
    const auto exact = offsets.to(at::kDouble);
    return shrunk(exact, exact.abs(), radii).to(offsets.dtype());
  }

  /// Exactly (Croce and Hein, 2021), since clipping afterwards would waste much of the radius.
  at::Tensor project_in_box(const at::Tensor& clean, const at::Tensor& points,
                            const at::Tensor& radii) const override {
    const auto origin = clean.to(at::kDouble);
    const auto offsets = points.to(at::kDouble) - origin;
    const auto rooms = (offsets.sign().clamp_min_(0) - origin).abs_();
    return shrunk(offsets, rooms, radii).add_(origin).clamp_(0, 1).to(points.dtype());
  }

  std::optional<double> order() const override { return 1; }
  bool capturable() const override { return true; }

  static at::Tensor shrunk(const at::Tensor& offsets, const at::Tensor& rooms,
                           const at::Tensor& radii) {
    const auto sizes = offsets.abs();
    const auto left = (sizes - kernels::shrinkage(sizes, rooms, radii)).clamp_min_(0);
    return at::minimum(left, rooms).copysign_(offsets);
  }
};

const bool kL1Added = norms().add<L1Ball>("l1", "the sum of the absolute changes");

}  // namespace
}  // namespace temper
