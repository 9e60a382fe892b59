#pragma once

#include <cstdint>

namespace temper::train {

struct Recipe;

/// All that a recipe lets change from one optimizer step to the next.
struct Pace {
  Pace(double rate_factor = 1) : rate(rate_factor) {}
  /// At `step` (from 0) of the `steps` in `epoch` (from 1).
  Pace(const Recipe& recipe, int64_t epoch, int64_t step, int64_t steps);

  /// Shares of the learning rate and of eps.
  double rate;
  double radius = 1;
  /// How near a cycle is to its peak.
  double height = 0;
  /// AWP's gamma.
  double weight_shift = 0;
  /// The share of the averaged weights that stays.
  double average_decay = 0;
};

}  // namespace temper::train
