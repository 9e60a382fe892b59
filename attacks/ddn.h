#pragma once

#include <temper/attacks/minimum_norm.h>

namespace temper::attacks {

struct DdnOptions {
  int64_t steps = 1000;
  /// Rounds every point to this many pixel levels, such as 256, unless it is 0.
  int64_t levels = 0;
  bool stop_at_success = false;
  bool fast_path = true;

  void visit(Fields& field);
};

struct DdnState : NearestExample {
  at::Tensor point;
  at::Tensor radius;

  auto tensors() { return tensors_with({&point, &radius}); }
};

/// Decoupled direction and norm (Rony et al., 2019; arXiv:1811.09600), in L2: gradient steps on the
/// cross-entropy, on a sphere that shrinks while the point is misclassified and otherwise grows.
class Ddn : public MinimumNormAttack<DdnState> {
 public:
  using Options = DdnOptions;
  explicit Ddn(const Threat& threat, const Options& options = {});

 private:
  DdnState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(DdnState& state, const Slots& slots, const Search& search) const override;
  bool takes_any_value() const override { return options_.levels == 0; }

  Options options_;
};

}  // namespace temper::attacks
