#pragma once

#include <temper/attacks/attack.h>

namespace temper::defenses {

using SharedAttack = std::shared_ptr<const attacks::Attack>;

/// What a defense is told before the first batch.
struct Setup {
  /// Every index in a batch's key is below this.
  int64_t samples = 0;
  int64_t classes = 0;
  int64_t epochs = 0;
  /// The sizes of a whole batch of all ranks, N×C×H×W, and its device and type.
  std::vector<int64_t> batch_sizes = {};
  at::TensorOptions options = at::kFloat;
};

/// What a defense may do in one optimizer step.
struct OptimizerStep {
  /// Counted from 1.
  int64_t epoch;
  std::vector<at::Tensor> parameters;
  /// Takes the loss of the batch, and leaves its gradients, averaged over all ranks. They may have
  /// any scale.
  std::function<void()> backward;
  /// Puts back the running statistics and the kept state, as they were before the step.
  std::function<void()> undo_passes;
  /// Moves the weights by the gradients.
  std::function<void()> update;
};

/// A training method: what to do with one batch.
class Defense {
 public:
  virtual ~Defense() = default;

  /// The place to call `keep_state`.
  virtual void prepare(const Setup& /*setup*/) {}

  /// The mean over the batch of the loss to descend. The model is in train mode. On several ranks
  /// the batch is this rank's share, and may be empty. Its key has the epoch and the samples'
  /// indices.
  virtual at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) = 0;

  /// Told before each optimizer step how many the run has taken. A captured step is not.
  virtual void begin_step(int64_t /*steps_taken*/) {}
  /// Called after each backward pass. A defense that replaces a kept tensor moves the values back.
  virtual void settle_state() {}
  /// A method that acts between the backward pass and the update overrides both `take_step` and
  /// `backward_passes`.
  virtual void take_step(const OptimizerStep& step) {
    step.backward();
    step.update();
  }
  /// How often `take_step` calls `backward` in this epoch. It may not fall in later ones.
  virtual int64_t backward_passes(int64_t /*epoch*/) const { return 1; }

  /// Whether the best epoch is the most robust one, rather than the most accurate.
  virtual bool seeks_robustness() const { return true; }
  /// Whether the loss heeds a batch's mixture and smoothing, as `nn::cross_entropy(logits, batch)`
  /// does. If not, a recipe that asks for them is refused.
  virtual bool takes_soft_labels() const { return false; }
  /// Whether the defense calls the attack that it was built with.
  virtual bool uses_attack() const { return true; }
  /// The optimizer steps that each batch gets.
  virtual int64_t replays() const { return 1; }

  /// True lets a GPU replay the whole step as one CUDA Graph, without calling `loss` again. That
  /// promises that `loss` never waits for the GPU, calls only attacks that are `capturable`, and
  /// reads nothing on the host that changes: state is in `keep_state`, and the epoch is the key's
  /// `present_epoch()`. The built-in defenses do not promise it for classes derived from them.
  virtual bool capturable() const { return false; }

  struct Kept {
    at::Tensor tensor;
    bool by_sample;
  };
  virtual const std::map<std::string, Kept>& kept_state() const { return kept_; }
  /// Weights of its own, such as a head's, which are trained, synchronised and saved with the
  /// model's. They exist from `prepare` on.
  virtual std::map<std::string, at::Tensor> parameters() const { return {}; }
  /// Any other state, as bytes for a checkpoint, and the way back.
  virtual std::string save() const { return {}; }
  virtual void load(const std::string& /*saved*/) {}
  /// The means that were logged since the last call.
  virtual std::map<std::string, at::Tensor> take_terms() { return std::exchange(terms_, {}); }

 protected:
  /// Logs the mean of `values`. An epoch's metrics have the mean over its samples and all ranks.
  void log_term(const std::string& name, const at::Tensor& values);

  /// Returns a tensor to change in place, which checkpoints hold. After each step all ranks get
  /// what any of them wrote, or the mean where several wrote to one element.
  at::Tensor keep_state(const std::string& name, const at::Tensor& initial);
  /// Keeps a tensor as `keep_state` does, with a row for each sample. A step may write only the
  /// rows of its own samples.
  at::Tensor keep_state_by_sample(const std::string& name, const at::Tensor& initial);

 private:
  std::map<std::string, Kept> kept_;
  std::map<std::string, at::Tensor> terms_;
};

Registry<Defense, SharedAttack>& defenses();

}  // namespace temper::defenses
