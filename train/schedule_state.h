#pragma once

#include <ATen/core/Tensor.h>

namespace temper::train {

struct Recipe;

/// All that a recipe lets change from one optimizer step to the next.
struct ScheduleState {
  ScheduleState(double rate_factor = 1) : rate(rate_factor) {}
  /// The state at `step` (from 0) of the `steps` in `epoch` (from 1).
  ScheduleState(const Recipe& recipe, int64_t epoch, int64_t step, int64_t steps);

  /// Shares of the learning rate and of eps.
  double rate;
  double radius = 1;
  /// How near a cycle is to its peak.
  double height = 0;
  /// Counted from 1.
  int64_t epoch = 1;
  /// The share of the averaged weights that stays.
  double average_decay = 0;
  /// The optimizer steps before this one, in all epochs.
  int64_t steps_taken = 0;

  /// On a GPU, `on_device` holds the numbers that change within a CUDA Graph's life, as doubles in
  /// this order.
  enum Number : uint8_t { kRate, kHeight, kRadius, kAverageDecay, kLossScale };
  at::Tensor on_device;
  /// A copy with `on_device` filled in, made without waiting for the GPU.
  ScheduleState sent_to(at::Device device, double loss_scale) const;
};

}  // namespace temper::train
