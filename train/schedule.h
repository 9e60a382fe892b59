#pragma once

#include <temper/core/options.h>

namespace temper::train {

/// How long training lasts, and how the learning rate moves meanwhile.
struct Schedule {
  enum class Shape : uint8_t { constant, step, cosine, one_cycle, one_cycle_cosine, piecewise };

  int64_t epochs = 10;
  Shape shape = Shape::constant;
  std::vector<int64_t> milestones = {};
  double decay = 0.1;
  double peak = 0.5;
  /// The piecewise schedule's factors on the learning rate, at the start and at each milestone.
  std::vector<double> shares = {};

  void visit(Fields& field);

  /// What the rate is multiplied by at `step` (from 0) of the `steps` in `epoch` (from 1).
  double factor(int64_t epoch, int64_t step, int64_t steps) const;

  /// Whether the early rates would change with `epochs`.
  bool depends_on_length() const { return shape == Shape::cosine || is_cycle(); }
  bool is_cycle() const { return shape == Shape::one_cycle || shape == Shape::one_cycle_cosine; }
  /// How near a cycle is to its peak then, from 0 to 1.
  double height(int64_t epoch, int64_t step, int64_t steps) const;

 private:
  double done(int64_t epoch, int64_t step, int64_t steps) const;
};

}  // namespace temper::train
