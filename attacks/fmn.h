#pragma once

#include <temper/attacks/minimum_norm.h>

namespace temper::attacks {

struct FmnOptions {
  int64_t steps = 1000;
  /// The first step's Euclidean length, which falls to a hundredth. By default it is 1, and 10 in
  /// L∞.
  std::optional<double> step_size = {};
  bool stop_at_success = false;
  bool fast_path = true;

  void visit(Fields& field);
};

struct FmnState : NearestExample {
  at::Tensor point;
  at::Tensor radius;

  auto tensors() { return tensors_with({&point, &radius}); }
};

/// The fast minimum-norm attack (Pintor et al., 2021; arXiv:2102.12827), in any norm: gradient
/// steps on the margin, in a ball that shrinks while the point is misclassified and otherwise
/// grows.
class Fmn : public MinimumNormAttack<FmnState> {
 public:
  using Options = FmnOptions;
  explicit Fmn(const Threat& threat, const Options& options = {});

 private:
  FmnState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(FmnState& state, const Slots& slots, const Search& search) const override;

  int64_t steps_;
  double step_size_;
};

}  // namespace temper::attacks
