#pragma once

#include <temper/train/average.h>
#include <temper/train/captured_step.h>
#include <temper/train/checkpoint.h>
#include <temper/train/recipe.h>

namespace temper::train {

/// The recipe's defense, ready for this model. `samples` is above every sample's index.
std::shared_ptr<defenses::Defense> prepared_defense(const Recipe& recipe, const nn::Model& model,
                                                    int64_t samples);

/// What an optimizer gets. The defense's names begin with "defense/".
NamedTensors trained_parameters(const nn::Model& model, const defenses::Defense& defense);

/// A model with all that one optimizer step involves: the defense, mixed precision and the other
/// ranks.
class TrainStep {
 public:
  /// The model must be on its device already. `samples` is above every sample's index.
  TrainStep(const Recipe& recipe, std::shared_ptr<nn::Model> model,
            const std::shared_ptr<dist::Group>& group, int64_t samples = 0);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;
  ~TrainStep() = default;

  /// Trains on this rank's `shard` of a batch. Returns the sum of the shard's losses, without
  /// waiting for a GPU.
  at::Tensor step(const nn::PendingBatch& batch, const dist::Shard& shard,
                  const ScheduleState& now);
  at::Tensor step(const nn::Batch& batch, const dist::Shard& shard, const ScheduleState& now) {
    return step(nn::PendingBatch::of(batch), shard, now);
  }
  /// The CUDA Graphs of its steps.
  kernels::CudaGraphCache& replays() { return captured_.replays(); }
  /// Each term that the defense logged in the last step: its sum over the samples, and their count.
  const NamedTensors& terms() const { return terms_; }

  /// Whether all that a checkpoint would hold of the weights is finite on every rank.
  bool is_finite() const;
  /// All ranks call this together. The tensors in `state` are then this object's own, not copies.
  void store(Checkpoint& state) const;
  /// All but the weights, which the model must have had from the start.
  void restore(const Checkpoint& state, const io::Path& file);

  nn::Model& model() const { return *model_; }
  const std::shared_ptr<nn::Model>& live() const { return model_; }
  /// What is validated and saved: the average of the weights, or else the model.
  std::shared_ptr<nn::Model> result() const { return average_ ? average_->model() : model_; }
  nn::Classifier result_classifier() const {
    return average_ ? nn::Classifier(result()) : classifier_;
  }
  const defenses::Defense& defense() const { return *defense_; }
  Optimizer& optimizer() const { return *optimizer_; }
  nn::LossScaler& scaler() { return scaler_; }

 private:
  void configure_batch_norm();
  StepResults whole_step(nn::Batch batch, const dist::Shard& shard, const ScheduleState& now);
  /// Returns a function that puts the model's buffers and the defense's state back as they are now.
  std::function<void()> way_back(const nn::Batch& batch);
  /// Leaves the reduced gradients of the scaled loss.
  StepResults differentiate(const nn::Batch& batch, const dist::Shard& shard,
                            const ScheduleState& now);
  /// Computes gradients as `differentiate` does, but reduces them only if nothing is captured.
  StepResults take_passes(const nn::Batch& batch, const dist::Shard& shard,
                          const ScheduleState& now);
  /// All that the captured part of a step changes in place.
  kernels::TensorVector captured_state() const;
  /// The BatchNorm layers that have to use their running statistics for this one image.
  Submodules layers_to_freeze_for(const at::Tensor& image);
  void clip_gradients() const;
  NamedTensors defense_state() const;

  Recipe recipe_;
  std::shared_ptr<nn::Model> model_;
  nn::Classifier classifier_;
  std::vector<at::Tensor> parameters_;
  bool scales_loss_;
  std::shared_ptr<defenses::Defense> defense_;
  std::shared_ptr<Optimizer> optimizer_;
  Capture capture_;
  dist::DataParallel parallel_;
  nn::LossScaler scaler_;
  std::shared_ptr<dist::Group> group_;
  std::optional<WeightAverage> average_;
  NamedTensors terms_;
  /// Whether the model can train on a batch of one image; empty until that has been tried.
  std::optional<bool> trains_on_one_image_;
  CapturedStep captured_;
};

}  // namespace temper::train
