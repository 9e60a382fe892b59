#pragma once

#include <temper/defenses/defense.h>

namespace temper::defenses {

struct NuAtOptions {
  double lambda = 4;

  void visit(Fields& field) {
    field("lambda", lambda, "weight of the nuclear norm in the last epoch")
        .at_least(0)
        .at_most(1e6);
  }
};

/// Nuclear-norm adversarial training (Sriramanan et al., 2021;
/// openreview.net/forum?id=kuK2VARZGnI): fit the clean labels, and keep the nuclear norm of the
/// batch's change in logits small, with a weight that rises by epoch. The attack is one step of eps
/// from noise of ±eps/2. On several ranks, each takes the norm of its own shard.
class NuAt : public Defense {
 public:
  using Options = NuAtOptions;

  /// The defense uses only the threat of `attack`, which must be L∞.
  explicit NuAt(const SharedAttack& attack, const Options& options = {});

  void prepare(const Setup& setup) override;
  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override;
  bool takes_soft_labels() const override { return true; }
  bool uses_attack() const override { return false; }
  bool capturable() const override { return typeid(*this) == typeid(NuAt); }

 private:
  Options options_;
  SharedAttack step_;
  int64_t epochs_ = 0;
  /// 1 in every other batch, whose attack raises the nuclear norm too.
  at::Tensor turn_;
};

/// Each row's share of the nuclear norm of a matrix. They add up to it, and their sum has its
/// gradient. Singular values below 1e-5 of the Frobenius norm count in part.
at::Tensor nuclear_norm_by_row(const at::Tensor& matrix);

}  // namespace temper::defenses
