#pragma once

#include <temper/kernels/noise.h>
#include <temper/kernels/step.h>

/// The updates of AutoAttack's searches, each one kernel. Every tensor is contiguous and has one
/// row for each sample, and samples may be at different iterations of their runs. `radii`, if
/// defined, takes the place of `eps`.
namespace temper::kernels {

struct ApgdState {
  at::Tensor previous;
  at::Tensor best;
  at::Tensor best_gradient;
  /// `kApgdNumbers` doubles for each sample, the step size first.
  at::Tensor progress;
};
inline constexpr int64_t kApgdNumbers = 8;

struct Evaluated {
  at::Tensor point;
  at::Tensor objective;
  at::Tensor gradient;
};

/// Updates `state`, and returns the next point of a run of `steps` steps.
Stepped apgd_update(ApgdState& state, const Evaluated& at, const at::Tensor& clean,
                    const at::Tensor& iteration, int64_t steps, Norm norm, double eps,
                    const at::Tensor& radii = {});

struct FabStep : Stepped {
  at::Tensor distance;
};

/// The objective is the target's logit less the label's.
FabStep fab_update(const Evaluated& at, const at::Tensor& clean, Norm norm);

struct SquareState {
  at::Tensor proposal;
  at::Tensor best;
};

/// Makes the proposal the best image where it is `accepted`, and draws a new one.
void square_update(SquareState& state, const at::Tensor& accepted, const at::Tensor& clean,
                   const at::Tensor& iteration, Stream stream, const at::Tensor& samples, Norm norm,
                   double eps, const at::Tensor& radii = {});

}  // namespace temper::kernels
