#pragma once

#include <temper/attacks/scheduler.h>

namespace temper::attacks {

enum class Start : uint8_t {
  /// `gaussian` for an objective that starts near the clean image, and otherwise `uniform`.
  automatic,
  uniform,
  /// The clean image plus normal noise of deviation 0.001, as in TRADES and MART.
  gaussian,
  clean,
  /// Uniform in the L∞ ball, also where that leaves [0, 1]. The first step returns to the range.
  unclipped,
};

struct PgdOptions {
  int64_t steps = 10;
  /// A step's length in the threat's norm, for pixels in [0, 1]. The default is 2.5 eps / steps.
  std::optional<double> step_size = {};
  Start start = Start::automatic;
  /// The number of runs, so 1 means no restart.
  int64_t restarts = 1;
  /// Stops attacking a sample once fp32 confirms that it is misclassified.
  bool stop_at_success = false;
  nn::Statistics batch_norm = nn::Statistics::eval;
  /// False uses plain autograd, and not the fused model.
  bool fast_path = true;
  uint64_t seed = 0;
  /// The passes that each gradient is averaged over, for a randomised model.
  int64_t eot = 1;
  /// The share of the earlier gradients that a step keeps (Dong et al., 2018; arXiv:1710.06081).
  std::optional<double> momentum = {};
  /// The chance that a step takes its gradient on a smaller copy of the image, on a black ground
  /// (Xie et al., 2019; arXiv:1803.06978).
  std::optional<double> diversity = {};
  /// The least side of that copy, as a share of the image's. The default is 0.9.
  std::optional<double> least_scale = {};

  void visit(Fields& field);
};

struct PgdState {
  at::Tensor point;
  at::Tensor velocity = {};
  /// The samples' indices for this run's draws.
  at::Tensor draws = {};

  std::array<at::Tensor*, 3> tensors() { return {&point, &velocity, &draws}; }
};

/// Projected gradient descent (Madry et al., 2018; arXiv:1706.06083). Of several runs, a sample
/// keeps the first that succeeds, or else the one with the highest objective.
class Pgd : public IterativeAttack<PgdState> {
 public:
  using Options = PgdOptions;

  explicit Pgd(const Threat& threat, const Options& options = {});

  double step_size() const { return step_size_; }
  bool capturable() const override;

 private:
  bool keeps_to_threat() const override { return true; }

  PgdState begin(const Slots& slots, const Run& run, const Search& search) const override;
  at::Tensor starting_point(const Slots& slots, const Run& run, const Search& search) const;
  Trial step(PgdState& state, const Slots& slots, const Search& search) const;
  Trial iterate(PgdState& state, const Slots& slots, const Search& search) const override;
  Trial conclude(const PgdState& state, const Slots& slots, const Search& search) const override;

  Options options_;
  double step_size_;
};

}  // namespace temper::attacks
