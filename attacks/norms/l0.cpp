#include <temper/attacks/norms/norm_ball.h>
#include <temper/attacks/norms/sparse.h>
#include <temper/kernels/threshold.h>

#include <ATen/ATen.h>

namespace temper {
namespace {

struct L0Ball final : NormBall {
  explicit L0Ball(Options /*options*/) : NormBall("L0", 24) {}

  at::Tensor length(const at::Tensor& offsets) const override {
    return offsets.abs().sign_().sum(1, true);
  }

  at::Tensor steepest(const at::Tensor& gradient) const override {
    return sign_of_largest(gradient);
  }

  /// The gradient itself, and the projection then chooses among its values (Croce and Hein, 2019).
  at::Tensor ascent(const at::Tensor& gradient, const at::Tensor& /*points*/,
                    const at::Tensor& /*radii*/) const override {
    return (gradient / gradient.abs().amax(1, true)).nan_to_num_(0);
  }

  at::Tensor project(const at::Tensor& offsets, const at::Tensor& radii) const override {
    return offsets.where(among_largest(offsets.abs(), radii), 0);
  }

  /// Exactly: it keeps the values that bring the point nearest, once they are clipped.
  at::Tensor project_in_box(const at::Tensor& clean, const at::Tensor& points,
                            const at::Tensor& radii) const override {
    const auto clipped = points.clamp(0, 1);
    const auto gains = ((clipped - clean) * (2 * points - clean - clipped)).clamp_min_(0);
    return at::where(among_largest(gains, radii), clipped, clean.clamp(0, 1));
  }

  std::optional<double> order() const override { return 0; }
  bool capturable() const override { return true; }

  /// Marks each row's largest keys, as many as its radius allows. Among equal keys, the first win.
  static at::Tensor among_largest(const at::Tensor& keys, const at::Tensor& radii) {
    const auto counts = radii.floor();
    const auto threshold = kernels::top_threshold(keys, counts);
    const auto above = keys > threshold;
    const auto tied = keys == threshold;
    return above |
           (tied & (tied.cumsum(1, at::kInt) <=
                    (counts - above.sum(1, true, at::kInt)).clamp_max(keys.size(1)).to(at::kInt)));
  }
};

const bool kL0Added = norms().add<L0Ball>("l0", "the number of values that change");

}  // namespace
}  // namespace temper
