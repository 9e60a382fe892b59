#pragma once

#include <temper/nn/batch.h>

namespace temper::attacks {

/// What an attack maximises. Derive from it for an objective of your own.
class Objective {
 public:
  virtual ~Objective() = default;

  /// One value for each sample. `clean_logits` is undefined unless `compares_with_clean()`.
  virtual at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                                const at::Tensor& clean_logits) const = 0;

  /// True for a divergence from the clean prediction. Its gradient vanishes at the clean image, so
  /// an attack has to start beside it.
  virtual bool compares_with_clean() const { return false; }
  /// Whether an attack that is free to choose starts beside the clean image, not anywhere in the
  /// ball.
  virtual bool starts_near_clean() const { return compares_with_clean(); }

  /// True if it holds no state and never waits for a GPU, so that a CUDA Graph may stand in for it.
  virtual bool replayable() const { return false; }
  /// True promises that a sample's value depends on nothing but its own rows, so that a large batch
  /// may be taken in parts.
  virtual bool separable() const { return false; }
  /// False if the model's output need not be logits, nor the labels classes. No sample then
  /// succeeds early, and each keeps the run with its highest value.
  virtual bool classifies() const { return true; }
};

/// Away from the label, or towards the target if the batch has targets.
class CrossEntropy final : public Objective {
 public:
  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override;
  bool separable() const override { return true; }
  bool replayable() const override { return true; }
};

/// The best other logit less the label's, or the target's less the best other (Carlini and
/// Wagner, 2017). It does not saturate on a confident model.
class Margin final : public Objective {
 public:
  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override;
  bool separable() const override { return true; }
  bool replayable() const override { return true; }
};

/// The difference of logits ratio (Croce and Hein, 2020), which no rescaling of the logits changes.
/// It needs three classes, and four with targets; with fewer it is its numerator, with a notice.
class Dlr final : public Objective {
 public:
  /// The notice that the DLR loss is replaced by its numerator; empty if there are enough classes.
  static std::string substitution(int64_t classes, bool targeted);

  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override;
  bool separable() const override { return true; }
  bool replayable() const override { return true; }
};

/// The target's logit less the label's.
class TargetLead final : public Objective {
 public:
  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override;
  bool separable() const override { return true; }
};

/// KL(clean prediction ‖ prediction), as in TRADES. It takes no targets.
class KlFromClean final : public Objective {
 public:
  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override;
  bool separable() const override { return true; }
  bool replayable() const override { return true; }
  bool compares_with_clean() const override { return true; }
};

/// Whether each sample's logits meet the attacker's goal: the target if there is one, and otherwise
/// anything but the label, NaN included.
at::Tensor goal_met(const at::Tensor& logits, const nn::Batch& batch);

}  // namespace temper::attacks
