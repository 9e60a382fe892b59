#pragma once

#include <ATen/core/Tensor.h>

namespace temper::kernels {

enum class Norm : uint8_t { linf, l2 };

struct StepRule {
  Norm norm = Norm::linf;
  double eps = 0;
  double step_size = 0;
  /// If defined, each sample's own radius in float64. Its step shrinks in proportion.
  at::Tensor radii = {};
};

struct StepResult {
  at::Tensor point;
  /// For each sample, whether its gradient was all zero or not all finite.
  at::Tensor bad_gradient;
};

/// For each sample, whether this gradient is all zero or not all finite.
at::Tensor is_bad_gradient(const at::Tensor& gradient);

/// One attack update: moves `point` by the step size in the steepest direction for the norm,
/// projects onto the ball around `clean`, and clips to [0, 1]. The result is finite whatever the
/// gradient holds: in L∞ a NaN leaves its pixel in place, and in L2 such a sample stays.
StepResult step(const at::Tensor& point, const at::Tensor& gradient, const at::Tensor& clean,
                const StepRule& rule);

namespace plain {
/// The definition of `step`, in ATen operations.
StepResult step(const at::Tensor& point, const at::Tensor& gradient, const at::Tensor& clean,
                const StepRule& rule);
}  // namespace plain

}  // namespace temper::kernels
