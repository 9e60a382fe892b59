#pragma once

#include <temper/attacks/minimum_norm.h>

namespace temper::attacks {

struct CarliniWagnerOptions {
  /// The most steps in a round. A round ends sooner if a tenth of them has not lowered the loss.
  int64_t steps = 10'000;
  int64_t rounds = 9;
  /// The margin's weight in the first round.
  double c = 0.001;
  /// How far the wrong class has to lead.
  double kappa = 0;
  /// Adam's learning rate.
  double step_size = 0.01;
  bool stop_at_success = false;
  bool fast_path = true;
  /// Whether an example has to lead by kappa, as in the paper. Otherwise kappa only shapes the
  /// loss.
  bool needs_kappa = true;

  void visit(Fields& field);
};

struct CarliniWagnerState : NearestExample {
  /// The change before the tanh, and Adam's averages.
  at::Tensor modifier;
  at::Tensor mean;
  at::Tensor mean_square;
  /// The margin's weight, the largest that has failed, and the least that has succeeded.
  at::Tensor c;
  at::Tensor too_low;
  at::Tensor enough;
  at::Tensor round;
  /// The current round's step, whether that round has succeeded, and the loss at its last check.
  at::Tensor step;
  at::Tensor succeeded;
  at::Tensor checked_loss;

  auto tensors() {
    return tensors_with({&modifier, &mean, &mean_square, &c, &too_low, &enough, &round, &step,
                         &succeeded, &checked_loss});
  }
};

/// Carlini and Wagner's attack (2017; arXiv:1608.04644), in L2: Adam on the squared distance plus c
/// times the margin, with a search for c from round to round. Each sample ends its rounds by
/// itself.
class CarliniWagner : public MinimumNormAttack<CarliniWagnerState> {
 public:
  using Options = CarliniWagnerOptions;
  explicit CarliniWagner(const Threat& threat, const Options& options = {});

 private:
  CarliniWagnerState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(CarliniWagnerState& state, const Slots& slots, const Search& search) const override;
  void move_to_next_round(CarliniWagnerState& state, const at::Tensor& loss) const;

  Options options_;
};

}  // namespace temper::attacks
