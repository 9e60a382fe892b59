#pragma once

#include <temper/attacks/norms/norm_ball.h>
#include <temper/nn/batch.h>

#include <cmath>

namespace temper {

/// One value for each sample, shaped to broadcast over `batch`.
inline at::Tensor by_sample(const at::Tensor& values, const at::Tensor& batch) {
  std::vector<int64_t> sizes(batch.dim(), 1);
  sizes[0] = batch.size(0);
  return values.view(sizes);
}

inline at::Tensor rows_where(const at::Tensor& holds) { return holds.nonzero().squeeze(1); }

/// What an attacker may do: move each image by at most `eps` in a norm, staying in [0, 1].
class Threat {
 public:
  /// Refuses an epsilon that is negative, or that was plainly meant in pixel levels.
  Threat(std::shared_ptr<const NormBall> ball, double eps);
  static Threat linf(double eps) { return named("linf", eps); }
  static Threat l2(double eps) { return named("l2", eps); }
  static Threat l1(double eps) { return named("l1", eps); }
  /// An L0 threat counts changed values, so a colour pixel counts as three.
  static Threat l0(double eps) { return named("l0", eps); }
  /// Any change within [0, 1], for an attack that `minimises_distance`. Its epsilon is infinite.
  static Threat unbounded(const std::string& norm) { return named(norm).without_bound(); }
  /// A threat in a norm from `norms()`, by default at that norm's usual epsilon.
  static Threat named(const std::string& norm, std::optional<double> eps = {});
  /// A threat in this threat's norm, with another epsilon.
  Threat with_eps(double eps) const;

  /// A threat in this threat's norm, without a bound.
  Threat without_bound() const;

  const NormBall& ball() const { return *ball_; }
  /// The norm's name in `norms()`, such as "linf".
  const std::string& norm_name() const { return norm_name_; }
  /// The norm's p. It refuses a norm that is not `among` these, and names the `user` that needs
  /// one.
  double order(const char* user, std::initializer_list<double> among) const;
  double eps() const { return eps_; }
  bool is_bounded() const { return std::isfinite(eps_); }
  /// The norm and epsilon as text, such as "Linf 8/255".
  std::string text() const;

  /// This threat, with a batch's own radii and mask. All the methods below heed them.
  Threat within(const nn::Batch& batch) const;
  /// Each sample's radius, in float64 and on the images' device.
  at::Tensor radii(const at::Tensor& clean) const;
  /// Each sample's radius as an N×1 tensor, in the images' type.
  at::Tensor radius_column(const at::Tensor& clean) const;

  /// Refuses an epsilon larger than the distance between any two images of this many values.
  void check_fits(int64_t values) const;

  /// Each sample's distance from its clean image, in float64.
  at::Tensor distance(const at::Tensor& clean, const at::Tensor& points) const;
  /// Whether each sample is in the ball and in [0, 1], up to the rounding of its type.
  at::Tensor allows(const at::Tensor& clean, const at::Tensor& points) const;

  /// Moves `points` up `gradient` by `size`, then into the ball, then into [0, 1].
  kernels::StepResult step(const at::Tensor& clean, const at::Tensor& points,
                           const at::Tensor& gradient, double size) const;
  at::Tensor project(const at::Tensor& clean, const at::Tensor& points) const;

  /// The norm's random start, which is uniform in the L∞ ball.
  at::Tensor random_point(const at::Tensor& clean, kernels::RngKey rng,
                          const at::Tensor& samples) const;

  /// The norm's random direction, stretched to the length eps and then clipped.
  at::Tensor point_on_surface(const at::Tensor& clean, kernels::RngKey rng,
                              const at::Tensor& samples) const;

  /// The point that `direction` reaches when stretched to the length eps and then clipped.
  at::Tensor on_surface(const at::Tensor& clean, const at::Tensor& direction) const;

  /// 8-bit images near `points` that are still in the ball around 8-bit clean images. Rounding can
  /// undo an adversarial example, so judge the bytes that are saved.
  at::Tensor to_bytes(const at::Tensor& clean, const at::Tensor& points) const;

 private:
  /// `values` where the mask allows a change, and `otherwise` elsewhere.
  at::Tensor masked(const at::Tensor& values, const at::Tensor& otherwise) const;
  /// `values` with the pixels that may not change at zero, as N×D.
  at::Tensor masked_rows(const at::Tensor& values) const;
  /// The distance between a black image and a white one.
  double diameter(int64_t values) const;

  std::shared_ptr<const NormBall> ball_;
  std::string norm_name_;
  double eps_;
  at::Tensor radii_;
  at::Tensor mask_;
};

}  // namespace temper
