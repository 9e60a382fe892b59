#pragma once

#include <temper/kernels/verification.h>

#include <ATen/core/Generator.h>

namespace temper::kernels {

/// What work changes besides its results: its state, and the device's random generator.
class Snapshot {
 public:
  Snapshot(at::Device device, TensorVector state);

  void restore();

  /// The results of work that began at this snapshot, and then copies of the state.
  TensorVector outcome(TensorVector results) const;

  /// How far the results and the present state are from the `expected` outcome: 0 if all are equal,
  /// NaN included. Each tensor adds its error as a share of what the work was to change in it.
  double distance(TensorVector results, const TensorVector& expected) const;

 private:
  at::Generator generator_;
  at::Tensor draws_;
  TensorVector state_;
  TensorVector copies_;
};

}  // namespace temper::kernels
