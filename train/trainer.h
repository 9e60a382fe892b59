#pragma once

#include <temper/data/loader.h>
#include <temper/train/train_step.h>
#include <temper/train/validator.h>

#include <chrono>
#include <future>

namespace temper::train {

/// Where a run's results go. This one keeps nothing.
class Storage {
 public:
  virtual ~Storage() = default;

  /// All ranks call this together after each epoch. Only rank 0 calls the others.
  virtual void note_ranks() {}
  /// Called after each epoch, with the number of `images` trained on in that epoch.
  virtual void epoch_ended(const History& /*history*/, int64_t /*images*/) {}
  /// `last` has the weights that validation sees. On a GPU, another thread calls this while
  /// training goes on.
  virtual void save(const Checkpoint& /*state*/, const io::Tensors& /*last*/) {}
  /// Called after an epoch that has no checkpoint.
  virtual void log(const History& /*history*/) {}
  /// Called before a run that has diverged gives up.
  virtual void save_best(const io::Tensors& /*best*/) {}
};

/// A step or an epoch that has just ended.
struct Event {
  enum class Kind : uint8_t { step, epoch };

  Kind kind;
  /// Counted from 1.
  int64_t epoch;
  /// The optimizer steps so far, in all epochs.
  int64_t step;
  /// "train_loss" and the defense's terms, as means over all ranks. An epoch also has "seconds",
  /// and "clean_accuracy" and "robust_accuracy" if it was validated.
  std::map<std::string, double> metrics;
  /// The model that is being trained, or after an epoch the one that was validated.
  std::shared_ptr<nn::Model> model;
};

/// Returns whether to go on. If not, the run is saved and stops.
using Callback = std::function<bool(const Event&)>;

/// One run of a recipe, on every rank of a group.
class Trainer {
 public:
  /// Refuses all that can be seen to be wrong before the first step. `start` is a checkpoint to go
  /// on from if it has weights, and `source` names it in messages. Each rank passes the same one.
  Trainer(Recipe recipe, const std::shared_ptr<nn::Model>& model, Splits splits, at::Device device,
          std::shared_ptr<dist::Group> group, Checkpoint start = {}, const io::Path& source = {});

  /// Takes a step on two images, to show that the parts fit. No run can follow it.
  void rehearse();
  /// Trains to the end and tests. Returns false, after saving, if the monitor of any rank stops it.
  bool run(Monitor& monitor, Storage& storage, const Callback& callback = {});

  const Splits& splits() const { return splits_; }
  const Checkpoint& state() const { return state_; }
  /// What is validated and saved: the average of the weights, or else the model.
  std::shared_ptr<nn::Model> result() const { return train_step_->result(); }
  /// Another model in eval mode, with these weights. All ranks call it together.
  std::shared_ptr<nn::Model> model_with(const io::Tensors& weights) const;

 private:
  using Clock = std::chrono::steady_clock;
  struct StopRequested {};

  data::Loader loader(int64_t batch_size) const;
  int64_t epoch() const { return std::ssize(state_.history.epochs) + 1; }
  void choose_plans();
  /// The optimizer steps so far, in all epochs.
  int64_t steps_taken() const;
  void train_epoch();
  void tell_of_step(const at::Tensor& loss, const dist::Shard& shard);
  void tell_of_epoch(const EpochRecord& record);
  /// Does what any rank finds due after a step.
  void attend(bool loss_is_not_finite);
  void finish_epoch();
  void test();
  /// Stops if there are none.
  static Scores or_stop(const std::optional<Scores>& scores);

  void name_non_finite_loss();
  void check_finite();
  [[noreturn]] void give_up(const std::string& cause);
  void save();
  void finish_writing();

  Recipe recipe_;
  at::Device device_;
  std::shared_ptr<dist::Group> group_;
  Splits splits_;
  data::Transforms augmentations_;
  Validator validator_;
  Checkpoint state_;
  std::string test_fingerprint_;
  std::unique_ptr<TrainStep> train_step_;
  /// While `run` runs.
  Monitor* monitor_ = nullptr;
  Storage* storage_ = nullptr;
  /// It is set on all ranks if any has one.
  Callback callback_;
  bool asked_to_stop_ = false;
  int64_t epoch_of_non_finite_loss_ = 0;
  Clock::time_point saved_at_ = Clock::now();
  std::future<void> writing_;
};

}  // namespace temper::train
