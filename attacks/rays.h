#pragma once

#include <temper/attacks/minimum_norm.h>

namespace temper::attacks {

struct RaysOptions {
  int64_t steps = 10'000;
  bool stop_at_success = false;
  bool fast_path = true;

  void visit(Fields& field) {
    visit_minimum_norm(field, steps, stop_at_success, fast_path, "queries, after the clean image");
  }
};

struct RaysState : NearestExample {
  /// The best direction, and how far the boundary is along it.
  at::Tensor signs;
  at::Tensor radius;
  /// The values whose signs are being tried the other way.
  at::Tensor block_start;
  at::Tensor block_size;
  /// Whether the signs being tried have passed their first query, and the radii between which the
  /// boundary then lies.
  at::Tensor bisects;
  at::Tensor low;
  at::Tensor high;

  auto tensors() {
    return tensors_with({&signs, &radius, &block_start, &block_size, &bisects, &low, &high});
  }
};

/// RayS (Chen and Gu, 2020; arXiv:2006.12792), in L∞: flips ever smaller blocks of a direction's
/// signs, and keeps a flip that brings the boundary nearer. It needs only the predicted class.
class Rays : public MinimumNormAttack<RaysState> {
 public:
  using Options = RaysOptions;
  explicit Rays(const Threat& threat, const Options& options = {});

  bool needs_gradient() const override { return false; }

 private:
  RaysState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(RaysState& state, const Slots& slots, const Search& search) const override;
};

}  // namespace temper::attacks
