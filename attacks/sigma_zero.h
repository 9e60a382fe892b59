#pragma once

#include <temper/attacks/minimum_norm.h>

namespace temper::attacks {

struct SigmaZeroOptions {
  int64_t steps = 1000;
  bool stop_at_success = false;
  bool fast_path = true;

  void visit(Fields& field) { visit_minimum_norm(field, steps, stop_at_success, fast_path); }
};

struct SigmaZeroState : NearestExample {
  at::Tensor point;
  /// Smaller changes are dropped.
  at::Tensor threshold;
  at::Tensor mean;
  at::Tensor mean_square;

  auto tensors() { return tensors_with({&point, &threshold, &mean, &mean_square}); }
};

/// σ-zero (Cinà et al., 2025; arXiv:2402.01879), in L0: Adam on the margin plus a smooth count of
/// the changed values, with small changes dropped.
class SigmaZero : public MinimumNormAttack<SigmaZeroState> {
 public:
  using Options = SigmaZeroOptions;
  explicit SigmaZero(const Threat& threat, const Options& options = {});

 private:
  SigmaZeroState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(SigmaZeroState& state, const Slots& slots, const Search& search) const override;

  int64_t steps_;
};

}  // namespace temper::attacks
