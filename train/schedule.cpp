#include <temper/train/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace temper::train {

void Schedule::visit(Fields& field) {
  field("epochs", epochs, "passes over the training set").at_least(1).at_most(1e6);
  field("schedule", shape,
        {"constant", "step", "cosine", "one-cycle", "one-cycle-cosine", "piecewise"},
        "how the learning rate changes during training");
  field("milestones", milestones, "epochs after which a step or piecewise schedule changes course")
      .at_least(1);
  field("decay", decay, "a step schedule's factor on the learning rate at each milestone")
      .above(0)
      .at_most(1);
  field("peak", peak, "the share of a one-cycle schedule in which the learning rate rises")
      .at_least(0)
      .at_most(1);
  field("shares", shares, "a piecewise schedule's factors on lr, at the start and each milestone")
      .at_least(0)
      .at_most(1);
}

double Schedule::done(int64_t epoch, int64_t step, int64_t steps) const {
  return static_cast<double>((epoch - 1) * steps + step) / static_cast<double>(epochs * steps);
}

double Schedule::height(int64_t epoch, int64_t step, int64_t steps) const {
  if (!is_cycle()) return 0;
  const double share = done(epoch, step, steps);
  const double linear = share < peak ? share / peak : (1 - share) / (1 - peak);
  return shape == Shape::one_cycle_cosine ? (1 - std::cos(std::numbers::pi * linear)) / 2 : linear;
}

double Schedule::factor(int64_t epoch, int64_t step, int64_t steps) const {
  const double share = done(epoch, step, steps);
  switch (shape) {
    case Shape::step:
      return std::pow(
          decay, std::ranges::count_if(milestones, [&](int64_t after) { return after < epoch; }));
    case Shape::cosine:
      return (1 + std::cos(std::numbers::pi * share)) / 2;
    case Shape::one_cycle:
      return height(epoch, step, steps);
    case Shape::one_cycle_cosine:  // its ends are those of PyTorch's OneCycleLR
      return std::lerp(share < peak ? 1.0 / 25 : 1.0 / 250'000, 1.0, height(epoch, step, steps));
    case Shape::piecewise: {
      const size_t passed =
          std::ranges::count_if(milestones, [&](int64_t after) { return after < epoch; });
      if (passed == milestones.size()) return shares.back();
      const int64_t first = passed == 0 ? 0 : milestones[passed - 1];
      return std::lerp(shares[passed], shares[passed + 1],
                       static_cast<double>((epoch - 1 - first) * steps + step) /
                           static_cast<double>((milestones[passed] - first) * steps));
    }
    default:
      return 1;
  }
}

}  // namespace temper::train
