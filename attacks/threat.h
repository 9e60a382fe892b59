#pragma once

#include <temper/kernels/noise.h>
#include <temper/kernels/step.h>
#include <temper/nn/batch.h>

namespace temper {

using kernels::Norm;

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
  /// Refuses a radius that is negative, or that was plainly meant in pixel levels.
  Threat(Norm norm, double eps);
  static Threat linf(double eps) { return {Norm::linf, eps}; }
  static Threat l2(double eps) { return {Norm::l2, eps}; }

  /// The radius that the field reports on CIFAR.
  static double usual_eps(Norm norm) { return norm == Norm::linf ? 8.0 / 255 : 0.5; }

  Norm norm() const { return norm_; }
  double eps() const { return eps_; }
  /// As in "Linf 8/255".
  std::string text() const;

  /// The same threat as a batch's own radii and mask narrow it. All that follows heeds them.
  Threat within(const nn::Batch& batch) const;
  /// Each sample's radius, in float64 and on the images' device.
  at::Tensor radii(const at::Tensor& clean) const;

  /// Refuses an L2 radius larger than the distance between any two images of this many values.
  void check_fits(int64_t values) const;

  /// Each sample's distance from its clean image, in float64.
  at::Tensor distance(const at::Tensor& clean, const at::Tensor& points) const;
  /// Whether each sample is in the ball and in [0, 1], up to the rounding of its type.
  at::Tensor allows(const at::Tensor& clean, const at::Tensor& points) const;

  /// Moves `points` up `gradient` by `size`, then into the ball, then into [0, 1].
  kernels::Stepped step(const at::Tensor& clean, const at::Tensor& points,
                        const at::Tensor& gradient, double size) const;
  at::Tensor project(const at::Tensor& clean, const at::Tensor& points) const;

  /// Uniform in the L∞ ball; in L2, a uniform direction and a uniform length (Rice et al., 2020).
  at::Tensor random_point(const at::Tensor& clean, kernels::Stream stream,
                          const at::Tensor& samples) const;

  /// Uniform noise in L∞ and normal noise in L2, stretched to the length eps and then clipped.
  at::Tensor point_on_surface(const at::Tensor& clean, kernels::Stream stream,
                              const at::Tensor& samples) const;

  /// The same for a given direction.
  at::Tensor on_surface(const at::Tensor& clean, const at::Tensor& direction) const;

  /// 8-bit images near `points` that are still in the ball around 8-bit clean images. Rounding can
  /// undo a break, so judge the bytes that are saved.
  at::Tensor to_bytes(const at::Tensor& clean, const at::Tensor& points) const;

 private:
  /// `values` where the mask allows a change, and `otherwise` elsewhere.
  at::Tensor masked(const at::Tensor& values, const at::Tensor& otherwise) const;
  /// Offsets of length 1, stretched to each sample's radius.
  at::Tensor stretched(const at::Tensor& unit) const;

  Norm norm_;
  double eps_;
  at::Tensor radii_;
  at::Tensor mask_;
};

}  // namespace temper
