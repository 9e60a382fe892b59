#pragma once

#include <temper/attacks/scheduler.h>

namespace temper::attacks {

struct FabOptions {
  int64_t steps = 100;
  int64_t restarts = 1;
  int64_t targets = 9;
  bool fast_path = true;
  uint64_t seed = 0;
  int64_t eot = 1;

  void visit(Fields& field);
};

struct FabState {
  at::Tensor point;
  at::Tensor bad_gradient;

  std::array<at::Tensor*, 2> tensors() { return {&point, &bad_gradient}; }

  /// Steps to just beyond the linearised boundary. The objective is the target's logit less the
  /// label's.
  void update(const AttackedModel::LossAndGrad& here, const at::Tensor& clean,
              const Threat& threat);
  void update_fused(const AttackedModel::LossAndGrad& here, const at::Tensor& clean,
                    const Threat& threat);
};

struct UntargetedFabOptions {
  int64_t steps = 100;
  int64_t restarts = 1;
  bool fast_path = true;
  uint64_t seed = 0;
  int64_t eot = 1;

  void visit(Fields& field);
};

/// The fast adaptive boundary attack (Croce and Hein, 2020; arXiv:1907.02044): walks along the
/// decision boundary towards the clean image, until a misclassified point is within the ball. Each
/// step takes a gradient for every class, and goes to the nearest one's boundary. Only restarts
/// draw noise. It ignores the caller's objective.
class Fab : public IterativeAttack<FabState> {
 public:
  using Options = UntargetedFabOptions;
  explicit Fab(const Threat& threat, const Options& options = {})
      : Fab(threat, checked(options), 0) {}

  bool transfers() const override { return false; }

 protected:
  Fab(const Threat& threat, const Options& options, int64_t targets);

 private:
  bool keeps_to_threat() const override { return true; }

  AttackedModel::LossAndGrad towards_nearest_class(const at::Tensor& points, const nn::Batch& batch,
                                                   const AttackedModel& model) const;

  FabState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(FabState& state, const Slots& slots, const Search& search) const override;
  Trial conclude(const FabState& /*state*/, const Slots& slots,
                 const Search& /*search*/) const override {
    return {slots.batch.images};
  }
};

/// FAB-T: a run towards each runner-up, with one gradient in a step.
class TargetedFab : public Fab {
 public:
  using Options = FabOptions;
  explicit TargetedFab(const Threat& threat, const Options& options = {})
      : Fab(threat, {options.steps, options.restarts, options.fast_path, options.seed, options.eot},
            checked(options).targets) {}

 private:
  bool iterates_on_device(const Search& /*search*/) const override { return true; }
};

}  // namespace temper::attacks
