#pragma once

#include <temper/core/registry.h>
#include <temper/kernels/noise.h>
#include <temper/kernels/step.h>

namespace temper {

/// A norm, and all that attacks and defenses need to know of its ball. Derive from it for a norm of
/// your own. Every tensor has one flat row for each sample: offsets are N×D, and radii N×1.
class NormBall {
 public:
  using Options = NoOptions;
  virtual ~NormBall() = default;

  /// The norm's name as reports show it, such as "L2".
  const std::string& name() const { return name_; }
  /// The epsilon that the field reports on CIFAR.
  double usual_eps() const { return usual_eps_; }

  /// N×1.
  virtual at::Tensor length(const at::Tensor& offsets) const = 0;
  /// The offsets of length 1 along which a loss with this gradient rises fastest. They must be
  /// finite whatever the gradient holds.
  virtual at::Tensor steepest(const at::Tensor& gradient) const = 0;
  /// The direction of PGD's step from `points`. By default it is the steepest.
  virtual at::Tensor ascent(const at::Tensor& gradient, const at::Tensor& /*points*/,
                            const at::Tensor& /*radii*/) const {
    return steepest(gradient);
  }
  /// A gradient's length in the dual norm: the loss's slope in the steepest direction.
  at::Tensor dual_length(const at::Tensor& gradient) const;
  /// The nearest offsets within the radii.
  virtual at::Tensor project(const at::Tensor& offsets, const at::Tensor& radii) const = 0;
  /// Points in both the ball and [0, 1]. By default, they are projected and then clipped.
  virtual at::Tensor project_in_box(const at::Tensor& clean, const at::Tensor& points,
                                    const at::Tensor& radii) const;

  /// A random direction of any length, with the sizes and type of `like`. The default is normal
  /// noise.
  virtual at::Tensor random_direction(const at::Tensor& like, kernels::RngKey rng,
                                      const at::Tensor& samples) const;
  /// A random start along such a direction. By default its length is uniform (Rice et al., 2020).
  virtual at::Tensor random_offset(const at::Tensor& direction, const at::Tensor& radii,
                                   kernels::RngKey rng, const at::Tensor& samples) const;
  /// Whole numbers near `offsets` that are still within the radii, for 8-bit images.
  virtual at::Tensor round(const at::Tensor& offsets, const at::Tensor& radii) const;

  /// Whether epsilon bounds each pixel, so that people count it in 255ths.
  virtual bool bounds_each_pixel() const { return false; }
  /// The norm's p, if it is an Lp norm. Some attacks are defined only for Lp norms.
  virtual std::optional<double> order() const { return std::nullopt; }
  /// True promises that none of the above waits for a GPU, so that a CUDA Graph can hold them.
  virtual bool capturable() const { return kernel().has_value(); }
  /// The fused kernels that compute the same, if there are any.
  virtual std::optional<kernels::Norm> kernel() const { return std::nullopt; }

 protected:
  NormBall(std::string name, double usual_eps) : name_(std::move(name)), usual_eps_(usual_eps) {}

 private:
  std::string name_;
  double usual_eps_;
};

/// "linf", "l2", "l1", "l0", and those that plugins add.
Registry<NormBall>& norms();

}  // namespace temper
