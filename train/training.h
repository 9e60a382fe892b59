#pragma once

#include <temper/train/checkpoint.h>
#include <temper/train/learner.h>
#include <temper/train/run_folder.h>
#include <temper/train/splits.h>

#include <chrono>

namespace temper::train {

/// One run of a recipe, on every rank of a group. Only rank 0 touches the run folder.
class Training {
 public:
  /// Reads the data and any state to resume from, and refuses all that can be seen to be wrong
  /// before the first step. It writes nothing.
  Training(Recipe recipe, at::Device device, std::shared_ptr<dist::Group> group, Existing existing);

  /// With every default filled in.
  const Recipe& recipe() const { return recipe_; }
  /// What is about to be trained, in a few lines.
  std::string summary() const;

  /// Takes a step on two images, to show that the parts fit. No run can follow it.
  void rehearse();

  /// Trains to the end and tests. Throws cli::Stopped, after saving, if a signal asks for it.
  const History& run();

 private:
  using Clock = std::chrono::steady_clock;

  void load_state();
  void build_learner(const std::shared_ptr<nn::Model>& model);

  data::Loader loader(int64_t epoch, int64_t batch_size) const;
  void train_epoch(int64_t epoch);
  void finish_epoch();
  void test();
  Scores measure(const std::string& title, const nn::Classifier& model,
                 const data::Dataset& dataset, const at::Tensor& samples, bool on_each_rank);

  bool time_to_save() const;
  void save();
  void write_results() const;
  [[noreturn]] void stop();

  Recipe recipe_;
  at::Device device_;
  std::shared_ptr<dist::Group> group_;
  Existing existing_;
  RunFolder folder_;
  Splits splits_;
  Checkpoint state_;
  size_t state_digest_ = 0;
  std::unique_ptr<Learner> learner_;
  std::unique_ptr<attacks::Attack> examiner_;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace temper::train
