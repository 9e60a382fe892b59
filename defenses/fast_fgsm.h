#pragma once

#include <temper/defenses/pgd_at.h>

namespace temper::defenses {

struct FastFgsmOptions {
  double step = 1.25;
  nn::Statistics batch_norm = nn::Statistics::batch;
  std::optional<bool> unclipped_start = {};

  void visit(Fields& field) {
    field("step", step, "length of the FGSM step, in multiples of eps").above(0).at_most(10);
    field("batch_norm", batch_norm, {"eval", "batch"},
          "the statistics that BatchNorm uses in the FGSM step");
    field("unclipped_start", unclipped_start, "let the random start leave [0, 1]");
  }
};

/// Fast adversarial training (Wong et al., 2020; arXiv:2001.03994): one long step from a random
/// start. The step uses the batch's statistics as the authors' does, but leaves the running ones
/// alone.
class FastFgsm : public PgdAt {
 public:
  using Options = FastFgsmOptions;

  /// The defense uses only the threat of `attack`.
  explicit FastFgsm(const SharedAttack& attack, const Options& options = {});

  bool uses_attack() const override { return false; }
  bool capturable() const override {
    return typeid(*this) == typeid(FastFgsm) && attack().capturable();
  }
};

}  // namespace temper::defenses
