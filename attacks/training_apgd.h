#pragma once

#include <temper/attacks/apgd.h>

namespace temper::attacks {

struct TrainingApgdOptions {
  int64_t steps = 10;
  /// An objective that starts near the clean image gets a random start anyway.
  bool random_start = false;
  nn::Statistics batch_norm = nn::Statistics::eval;
  bool fast_path = true;
  uint64_t seed = 0;

  void visit(Fields& field);
};

/// Auto-PGD as Croce and Hein (2021) and Singh et al. (2023; arXiv:2303.01870) train with it: every
/// sample takes every step at epsilon, and gets the point with the highest objective. The last
/// point needs no gradient.
class TrainingApgd : public IterativeAttack<ApgdState> {
 public:
  using Options = TrainingApgdOptions;
  explicit TrainingApgd(const Threat& threat, const Options& options = {});

  bool capturable() const override {
    return typeid(*this) == typeid(TrainingApgd) && threat().ball().capturable();
  }

 private:
  bool keeps_to_threat() const override { return true; }

  ApgdState begin(const Slots& slots, const Run& run, const Search& search) const override;
  Trial iterate(ApgdState& state, const Slots& slots, const Search& search) const override;
  Trial conclude(const ApgdState& state, const Slots& /*slots*/,
                 const Search& /*search*/) const override {
    return {state.best};
  }

  Options options_;
};

}  // namespace temper::attacks
