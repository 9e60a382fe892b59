#pragma once

#include <temper/attacks/scheduler.h>
#include <temper/kernels/bodies/square.h>

namespace temper::attacks {

struct SquareOptions {
  int64_t steps = 5000;
  int64_t restarts = 1;
  bool fast_path = true;
  uint64_t seed = 0;
  /// Whether the windows shrink as far in `steps` as they otherwise do in 10,000 queries.
  bool rescale_schedule = false;

  void visit(Fields& field);
};

using kernels::bodies::kSquareSchedule;

struct SquareState {
  at::Tensor proposal;
  at::Tensor best;
  /// The best one's margin, and whether the last proposal has raised it.
  at::Tensor score;
  at::Tensor accepted;
  /// Sample indices for keyed noise.
  at::Tensor draws;

  std::array<at::Tensor*, 5> tensors() { return {&proposal, &best, &score, &accepted, &draws}; }

  /// Makes the proposal the best image where it is accepted, and draws a new one: the start in
  /// iteration 0, and afterwards the best image with a window changed. The windows' sizes go
  /// through their `schedule` in so many queries.
  void propose(const Slots& slots, const Threat& threat, kernels::RngKey rng,
               int64_t schedule = kSquareSchedule);
  void propose_fused(const Slots& slots, const Threat& threat, kernels::RngKey rng,
                     int64_t schedule = kSquareSchedule);
};

/// Square (Andriushchenko et al., 2020; arXiv:1912.00049): a random search on the margin, one
/// window at a time, which needs no gradient. Window sizes follow AutoAttack's schedule. It ignores
/// the caller's objective.
class Square : public IterativeAttack<SquareState> {
 public:
  using Options = SquareOptions;
  explicit Square(const Threat& threat, const Options& options = {});

  bool needs_gradient() const override { return false; }
  bool transfers() const override { return false; }

 private:
  bool keeps_to_threat() const override { return true; }

  SquareState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(SquareState& state, const Slots& slots, const Search& search) const override;
  Trial conclude(const SquareState& state, const Slots& /*slots*/,
                 const Search& /*search*/) const override {
    return {state.best};
  }
  bool iterates_on_device(const Search& /*search*/) const override { return true; }

  int64_t schedule_;
};

}  // namespace temper::attacks
