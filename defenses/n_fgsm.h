#pragma once

#include <temper/attacks/fgsm.h>
#include <temper/defenses/defense.h>

namespace temper::defenses {

struct NFgsmOptions {
  double noise = 2;
  double step = 1;
  nn::Statistics batch_norm = nn::Statistics::batch;

  void visit(Fields& field) {
    field("noise", noise, "radius of the noise, in multiples of eps").at_least(0).at_most(10);
    field("step", step, "length of the FGSM step, in multiples of eps").above(0).at_most(10);
    field("batch_norm", batch_norm, {"eval", "batch"},
          "the statistics that BatchNorm uses in the FGSM step");
  }
};

/// N-FGSM (de Jorge et al., 2022; arXiv:2202.01181): strong noise and then one step, with no
/// projection onto the ball. That is FGSM around the noisy image.
class NFgsm : public Defense {
 public:
  using Options = NFgsmOptions;

  /// The defense uses only the threat of `attack`.
  explicit NFgsm(const SharedAttack& attack, const Options& options = {});

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override;
  bool takes_soft_labels() const override { return true; }
  bool capturable() const override { return typeid(*this) == typeid(NFgsm) && step_.capturable(); }
  bool uses_attack() const override { return false; }

 private:
  Options options_;
  Threat noise_;
  attacks::Fgsm step_;
  int64_t unkeyed_calls_ = 0;
};

}  // namespace temper::defenses
