#pragma once

#include <temper/attacks/attack.h>

#include <span>

namespace temper::attacks {

/// What is known of one sample. All are doubles, so that all samples' are one tensor, which
/// evaluation folders store.
struct SampleResult {
  /// The stage that found its adversarial example, or else the next that it has to go through.
  double stage;
  double broken;
  double clean_prediction;
  /// The class predicted for the adversarial example.
  double prediction;
  double distance;
  /// Whether a gradient was all zero or not finite.
  double bad_gradient;
};

/// Each sample's way through a cascade, and the adversarial examples of the first few.
class SampleResults {
 public:
  /// `images` has a row for each sample whose adversarial example is to be kept there.
  /// If it `keeps_nearest`, a correct sample goes through every stage and is never `broken`. Its
  /// entry then has the nearest adversarial example of any stage.
  /// Passes are counted apart for so many `stages`, of which the last stands for all later ones.
  explicit SampleResults(int64_t samples, at::Tensor images = {}, bool keeps_nearest = false,
                         int64_t stages = 1);

  std::span<SampleResult> entries() const;
  /// One member of every sample's entry.
  at::Tensor column(double SampleResult::* member) const;
  const at::Tensor& images() const { return images_; }
  /// The gradient steps and queries that each sample has had since this object was made.
  const at::Tensor& steps() const { return steps_; }
  /// Each sample's passes in each stage.
  const at::Tensor& passes() const { return passes_; }
  /// How often `record` has been called.
  int64_t records() const { return records_; }

  /// The samples that are to go through this stage next.
  at::Tensor awaiting(size_t stage) const;
  /// The stage that found a sample's adversarial example, which is 0 if it was wrong already.
  std::optional<size_t> found_by(int64_t sample) const;
  /// How many samples no stage up to this one has broken.
  int64_t survivors(size_t stage) const;
  /// Takes note of what their present stage has done to these samples.
  void record(const at::Tensor& samples, const Result& result);
  /// Lets these unbroken samples leave out all stages before `stage`.
  void skip_to(size_t stage, const at::Tensor& samples);

  /// Lets more about each sample be stored, merged and exchanged with the entries. The caller
  /// writes a sample's row before it is recorded.
  void add_table(const std::string& name, const at::Tensor& rows) { tables_[name] = rows; }
  /// The tensors themselves, under the names that they are stored by.
  std::map<std::string, at::Tensor> tensors() const;
  /// Takes each sample that has come further in `stored`. Returns false if that does not fit.
  bool merge(const std::map<std::string, at::Tensor>& stored);

 private:
  at::Tensor entries_;
  at::Tensor images_;
  at::Tensor steps_;
  at::Tensor passes_;
  int64_t records_ = 0;
  /// With `keeps_nearest`, the stage that found each sample's nearest example, or 0.
  at::Tensor nearest_stage_;
  std::map<std::string, at::Tensor> tables_;
};

}  // namespace temper::attacks
