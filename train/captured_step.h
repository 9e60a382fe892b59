#pragma once

#include <temper/dist/shard.h>
#include <temper/kernels/graph_cache.h>
#include <temper/nn/pending_batch.h>
#include <temper/train/recipe.h>

namespace temper::train {

/// How much of a training step is one CUDA Graph.
enum class Capture : uint8_t {
  /// The step is not captured, though the attack may still be a CUDA Graph.
  nothing,
  /// Up to this rank's gradients. The host then reduces them, or looks for an fp16 overflow.
  gradients,
  step,
};

/// Chooses how much of a step to capture. The choice is the same on all ranks.
Capture choose_capture(const Recipe& recipe, const nn::Model& model,
                       const defenses::Defense& defense, const Optimizer& optimizer, int64_t ranks);

/// What a step, or its captured part, hands back.
struct StepResults {
  /// Summed over the shard.
  at::Tensor loss;
  /// Each term that the defense logged: its sum over the samples, and their count.
  NamedTensors terms = {};
  kernels::TensorVector gradients = {};
};

/// The graphs of one run's steps.
class CapturedStep {
 public:
  using Work = std::function<StepResults(const nn::Batch& batch, const ScheduleState& now)>;

  /// `state` lists all that the work changes in place.
  CapturedStep(std::shared_ptr<nn::Model> model, std::function<kernels::TensorVector()> state)
      : model_(std::move(model)), state_(std::move(state)) {}

  /// The work may read the shard, `now.on_device`, whether `now.radius` is below 1, and what
  /// `variant` stands for.
  StepResults run(const nn::PendingBatch& batch, const dist::Shard& shard, const ScheduleState& now,
                  int64_t variant, const Work& work);

  kernels::CudaGraphCache& replays() { return replays_; }

 private:
  std::shared_ptr<nn::Model> model_;
  std::function<kernels::TensorVector()> state_;
  kernels::CudaGraphCache replays_;
  /// For each graph, the names of its terms.
  std::map<std::string, std::vector<std::string>> terms_;
};

}  // namespace temper::train
