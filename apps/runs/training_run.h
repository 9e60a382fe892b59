#pragma once

#include <temper/apps/runs/run_folder.h>
#include <temper/core/notice.h>
#include <temper/train/trainer.h>

namespace temper::apps {

/// A recipe's way from its files to its run folder, on every rank. Only rank 0 touches the folder.
class TrainingRun : private train::Storage {
 public:
  /// Reads the data and any state to resume from, and refuses all that can be seen to be wrong
  /// before the first step. It writes nothing but a dataset that it `may_download`.
  TrainingRun(Recipe recipe, at::Device device, std::shared_ptr<dist::Group> group,
              Existing existing, bool may_download);

  /// With every default filled in.
  const Recipe& recipe() const { return recipe_; }
  /// What is about to be trained, in a few lines.
  std::string summary() const;

  void rehearse() { trainer_->rehearse(); }
  /// Trains to the end and tests, and returns the figures as text. Throws Stopped, after saving, if
  /// a signal asks for it.
  std::string run();

 private:
  Checkpoint stored_state();
  /// For what decides the data's fingerprint, so that the resolved recipe states it.
  void settle_data_option(const std::string& key, const std::string& value);
  /// Image files, wherever the recipe does not say how.
  void decode_as(const Recipe& stored);
  train::Splits read_splits();
  /// Runs `evaluation.final` on the best weights, or goes on with it, and returns its report.
  io::OrderedJson evaluate_best() const;

  /// Writes this start's line of devices.jsonl.
  void note_ranks() override;
  void epoch_ended(const History& history, int64_t images) override;
  void save(const Checkpoint& state, const io::Tensors& last) override;
  void log(const History& history) override { folder_.write_log(recipe_, history); }
  void save_best(const io::Tensors& best) override { write_weights(folder_.best(), best); }
  void write_weights(const io::Path& file, const io::Tensors& weights) const;
  void write_results(const Checkpoint& state, const io::Tensors& last);

  Recipe recipe_;
  at::Device device_;
  std::shared_ptr<dist::Group> group_;
  Existing existing_;
  RunFolder folder_;
  data::Located located_;
  size_t state_digest_ = 0;
  std::vector<std::string> doubts_;
  Fallbacks fallbacks_;
  /// The lines of devices.jsonl from earlier starts, and the epoch that this one began in.
  std::string earlier_devices_;
  size_t first_epoch_ = 1;
  std::shared_ptr<nn::Model> model_;
  std::unique_ptr<train::Trainer> trainer_;
};

}  // namespace temper::apps
