#pragma once

#include <temper/attacks/pooled_attack.h>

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

/// The targeted fast adaptive boundary attack (Croce and Hein, 2020): walks along the decision
/// boundary towards the clean image, until a misclassified point is within the ball. Only restarts
/// draw noise. It ignores the caller's objective.
class TargetedFab : public PooledAttack {
 public:
  using Options = FabOptions;
  explicit TargetedFab(const Threat& threat, const Options& options = {});

 private:
  void begin(Pool& pool, kernels::Stream stream) const override;
  Trial iterate(Pool& pool, const Victim& victim, const Objective& objective,
                kernels::Stream stream) const override;
};

}  // namespace temper::attacks
