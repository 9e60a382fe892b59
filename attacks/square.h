#pragma once

#include <temper/attacks/pooled_attack.h>

namespace temper::attacks {

struct SquareOptions {
  int64_t steps = 5000;
  int64_t restarts = 1;
  bool fast_path = true;
  uint64_t seed = 0;

  void visit(Fields& field);
};

/// Square (Andriushchenko et al., 2020): a random search on the margin, one window at a time, which
/// needs no gradient. Window sizes follow AutoAttack's schedule. It ignores the caller's objective.
class Square : public PooledAttack {
 public:
  using Options = SquareOptions;
  explicit Square(const Threat& threat, const Options& options = {});

  bool needs_gradient() const override { return false; }

 private:
  void begin(Pool& pool, kernels::Stream stream) const override;
  Trial iterate(Pool& pool, const Victim& victim, const Objective& objective,
                kernels::Stream stream) const override;
};

}  // namespace temper::attacks
