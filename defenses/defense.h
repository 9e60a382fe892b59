#pragma once

#include <temper/attacks/attack.h>

namespace temper::defenses {

using SharedAttack = std::shared_ptr<const attacks::Attack>;

/// A training method: what to do with one batch.
class Defense {
 public:
  virtual ~Defense() = default;

  /// The mean over the batch of the loss to descend. The model is in train mode. On several ranks
  /// the batch is this rank's share, and may be empty.
  virtual at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) = 0;

  /// Whether the best epoch is the most robust one, rather than the most accurate.
  virtual bool seeks_robustness() const { return true; }
};

Registry<Defense, SharedAttack>& defenses();

}  // namespace temper::defenses
