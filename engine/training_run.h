#pragma once

#include <temper/core/notice.h>
#include <temper/engine/train.h>
#include <temper/store/migrate.h>
#include <temper/store/run_folder.h>
#include <temper/train/trainer.h>

namespace temper::engine {

/// A recipe's way from its files to its results, on every rank. Only rank 0 touches the folder.
class TrainingRun : private train::Storage {
 public:
  /// Reads the data and any state to resume from, and refuses all that can be seen to be wrong
  /// before the first step. It writes nothing but a dataset that it `may_download`.
  TrainingRun(Recipe recipe, const TrainParts& parts, Context context, bool may_download);

  /// What is about to be trained, in a few lines.
  std::string summary() const;

  /// Takes one step, and returns the recipe with every default filled in.
  Recipe rehearse();

  /// Trains to the end and tests. Throws Stopped, after saving, if the monitor asks for it.
  Run run();

 private:
  using Checkpoint = train::Checkpoint;
  using History = train::History;

  dist::Group& group() const { return *context_.group; }
  bool writes() const { return !folder_.root.empty() && group().leads(); }

  Checkpoint stored_state();
  /// Has the recipe state the settings of the optimizer that is given.
  void settle_optimizer(const TrainParts& parts, int64_t samples);
  /// For what decides the data's fingerprint, so that the resolved recipe states it.
  void settle_data_options(const Options& options);
  /// Has image files decoded as the stored run did, wherever the recipe does not say how.
  void decode_as(const Recipe& stored);
  train::Splits read_splits(const TrainParts& parts, store::WayToRead way);
  /// A file that `is_new` gets the logits by which the model is later recognised.
  io::OpenedModel opened(const io::Tensors& weights, const io::Path& file, bool is_new) const;
  /// The finished evaluation of these weights that the folder holds, whoever has made it.
  std::optional<eval::Report> stored_evaluation(const io::OpenedModel& best) const;
  /// Runs `evaluation.final` on the best weights, or goes on with it.
  eval::Report evaluate_best(const io::OpenedModel& best) const;

  /// Writes this start's line of devices.jsonl.
  void note_ranks() override;
  void epoch_ended(const History& history, int64_t images) override;
  void save(const Checkpoint& state, const io::Tensors& last) override;
  void log(const History& history) override;
  void save_best(const io::Tensors& best) override { write_weights(folder_.best(), best); }
  void write_weights(const io::Path& file, const io::Tensors& weights,
                     const std::vector<double>& logits = {}) const;
  void write_results(const Checkpoint& state, const io::Tensors& last);

  Recipe recipe_;
  Context context_;
  at::Device device_;
  train::Callback callback_;
  store::RunFolder folder_;
  data::Located located_;
  size_t state_digest_ = 0;
  /// Whether this start only repeats a finished run, and so leaves its evaluation as it is.
  bool keeps_evaluation_ = false;
  std::map<std::string, std::string> saved_keys_;
  std::vector<std::string> warnings_;
  Fallbacks fallbacks_;
  /// The lines of devices.jsonl from earlier starts, and the epoch that this one began in.
  std::string earlier_devices_;
  size_t first_epoch_ = 1;
  std::shared_ptr<nn::Model> model_;
  std::unique_ptr<train::Trainer> trainer_;
};

}  // namespace temper::engine
