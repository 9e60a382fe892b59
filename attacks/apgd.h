#pragma once

#include <temper/attacks/scheduler.h>

namespace temper::attacks {

struct ApgdOptions {
  int64_t steps = 100;
  int64_t restarts = 1;
  /// Whether to stop attacking a sample once it is misclassified. Stopping is off whenever `eot` is
  /// above 1, because a randomised model that is asked often errs by chance.
  bool stop_at_success = true;
  bool fast_path = true;
  uint64_t seed = 0;
  int64_t eot = 1;

  void visit(Fields& field);
};

struct ApgdState {
  at::Tensor point;
  at::Tensor previous;
  at::Tensor best;
  at::Tensor best_gradient;
  /// The eight doubles of `kernels::bodies::ApgdProgress`.
  at::Tensor progress;
  at::Tensor bad_gradient;

  std::array<at::Tensor*, 6> tensors() {
    return {&point, &previous, &best, &best_gradient, &progress, &bad_gradient};
  }

  static ApgdState starting_at(const at::Tensor& start);

  /// The loss at `best`.
  at::Tensor best_loss() const { return progress.select(1, 1); }

  /// Takes note of the loss and gradient at `point`, and moves on, in a run of `steps` steps.
  void update(const AttackedModel::LossAndGrad& here, const Slots& slots, const Threat& threat,
              int64_t steps);
  void update_fused(const AttackedModel::LossAndGrad& here, const Slots& slots,
                    const Threat& threat, int64_t steps);
  /// APGD's update in L1 (Croce and Hein, 2021; arXiv:2103.01208), where steps are sparse and have
  /// no momentum. `stages` has the number of steps in each stage of a run, and each stage takes one
  /// more iteration than that. The last stage is at epsilon, the one before at twice epsilon, and
  /// so on.
  void update_in_l1(const AttackedModel::LossAndGrad& here, const Slots& slots,
                    const Threat& threat, const std::vector<int64_t>& stages);
};

/// Auto-PGD (Croce and Hein, 2020; arXiv:2003.01690): PGD with momentum, in which each sample
/// halves its own step size whenever its loss stops rising. With the default objective this is
/// APGD-CE. In L1 a run begins at three and two times epsilon, and only its last 40% count.
class Apgd : public IterativeAttack<ApgdState> {
 public:
  using Options = ApgdOptions;
  explicit Apgd(const Threat& threat, const Options& options = {})
      : Apgd(threat, checked(options), nullptr, 0) {}

 protected:
  /// `fixed` replaces the caller's objective.
  Apgd(const Threat& threat, const Options& options, std::shared_ptr<const Objective> fixed,
       int64_t targets);

 private:
  bool keeps_to_threat() const override { return true; }

  ApgdState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(ApgdState& state, const Slots& slots, const Search& search) const override;
  Trial conclude(const ApgdState& state, const Slots& /*slots*/,
                 const Search& search) const override {
    return {.points = state.best,
            .score = search.objective.classifies() ? at::Tensor() : state.best_loss()};
  }

  bool iterates_on_device(const Search& search) const override {
    return threat().ball().capturable() && (fixed_ || search.objective.replayable());
  }

  int64_t steps_;
  /// The number of steps in each stage of a run; empty unless the norm is L1.
  std::vector<int64_t> l1_stages_;
  std::shared_ptr<const Objective> fixed_;
};

class ApgdDlr : public Apgd {
 public:
  explicit ApgdDlr(const Threat& threat, const Options& options = {})
      : Apgd(threat, checked(options), std::make_shared<Dlr>(), 0) {}

  std::string caveat(int64_t classes) const override { return Dlr::substitution(classes, false); }
};

struct TargetedApgdOptions : ApgdOptions {
  int64_t targets = 9;

  void visit(Fields& field);
};

/// APGD-T: a run on the targeted DLR loss towards each runner-up. Any wrong class is a success.
class TargetedApgd : public Apgd {
 public:
  using Options = TargetedApgdOptions;
  explicit TargetedApgd(const Threat& threat, const Options& options = {})
      : Apgd(threat, checked(options), std::make_shared<Dlr>(), options.targets) {}

  std::string caveat(int64_t classes) const override { return Dlr::substitution(classes, true); }
};

}  // namespace temper::attacks
