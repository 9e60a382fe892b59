#pragma once

#include <temper/train/recipe.h>

namespace temper::train {

/// A model with all that one optimizer step involves: the defense, mixed precision and the other
/// ranks.
class Learner {
 public:
  /// The model must be on its device already. `samples` is above every sample's index.
  Learner(const Recipe& recipe, std::shared_ptr<nn::Model> model,
          const std::shared_ptr<dist::Group>& group, int64_t samples = 0);

  /// Trains on this rank's `shard` of a batch, at `rate_factor` times the learning rate. Returns
  /// the sum of the shard's losses, without waiting for a GPU.
  at::Tensor step(const nn::Batch& batch, const dist::Shard& shard, double rate_factor);
  /// Each term that the defense logged in the last step: its sum over the samples, and their count.
  const NamedTensors& terms() const { return terms_; }

  /// Throws if a weight or statistic is NaN or infinite on any rank.
  void check_finite(dist::Group& group) const;

  nn::Model& model() const { return *model_; }
  const nn::Classifier& classifier() const { return classifier_; }
  const Optimizer& optimizer() const { return *optimizer_; }
  const defenses::Defense& defense() const { return *defense_; }
  /// The tensors themselves: writing to them restores the state.
  NamedTensors defense_state() const;
  nn::LossScaler& scaler() { return scaler_; }

 private:
  std::shared_ptr<nn::Model> model_;
  nn::Classifier classifier_;
  std::vector<at::Tensor> parameters_;
  nn::Precision precision_;
  std::shared_ptr<defenses::Defense> defense_;
  std::shared_ptr<Optimizer> optimizer_;
  dist::DataParallel parallel_;
  nn::LossScaler scaler_;
  std::shared_ptr<dist::Group> group_;
  NamedTensors terms_;
};

}  // namespace temper::train
