#pragma once

#include <temper/defenses/defense.h>

namespace temper::defenses {

struct FreeAtOptions {
  int64_t replays = 8;

  void visit(Fields& field) {
    field("replays", replays, "optimizer steps on each batch").at_least(1).at_most(1000);
  }
};

/// Free adversarial training (Shafahi et al., 2019; arXiv:1904.12843): the backward pass that moves
/// the weights also moves a perturbation, which is carried from batch to batch. As in the authors'
/// PyTorch code, only the radius limits it, and the image is clipped inside the forward pass.
class FreeAt : public Defense {
 public:
  using Options = FreeAtOptions;

  /// The defense uses only the threat of `attack`.
  explicit FreeAt(const SharedAttack& attack, const Options& options = {})
      : threat_(attack->threat()), options_(checked(options)) {}

  void prepare(const Setup& setup) override;
  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override;
  bool takes_soft_labels() const override { return true; }
  bool capturable() const override {
    return typeid(*this) == typeid(FreeAt) && threat_.ball().kernel();
  }
  bool uses_attack() const override { return false; }
  int64_t replays() const override { return options_.replays; }

 private:
  Threat threat_;
  Options options_;
  /// A row for each place in the whole batch, so that the number of ranks changes nothing.
  at::Tensor carried_;
};

}  // namespace temper::defenses
