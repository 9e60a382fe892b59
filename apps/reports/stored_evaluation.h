#pragma once

#include <temper/eval/summary.h>

namespace temper::apps {

/// A finished evaluation, as its folder has it.
struct StoredEvaluation {
  struct Sample {
    int64_t label;
    int64_t clean_prediction;
    /// The least of the report's radii at which it is not robust, or infinity.
    double fails_at;
    /// Infinite without an adversarial example.
    double distance;
  };

  io::Path folder;
  io::OrderedJson report;
  /// Empty for corruptions.
  std::vector<Sample> samples = {};
  /// The evaluations in each norm of a union, or of each pair in a transfer matrix. They then stand
  /// in the place of its own samples.
  std::vector<StoredEvaluation> parts = {};

  /// From its folder, its report.json, or a run that has one.
  static StoredEvaluation read(const io::Path& place);

  bool is_union() const { return report.contains("union"); }
  /// The model's path, and a run's for its best weights.
  std::string model_name(const char* key = "model") const;
  std::vector<bool> correct() const;
  std::vector<bool> robust_at(double eps) const;
};

/// Whether each sample is robust in all of these evaluations, at their largest radii.
std::vector<bool> robust_in_all(const std::vector<StoredEvaluation>& evaluations);

}  // namespace temper::apps
