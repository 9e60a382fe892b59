#pragma once

#include <temper/apps/reports/stored_evaluation.h>

namespace temper::apps {

/// Finished evaluations as models by attacks. A model's evaluations share a row if they were made
/// under the same conditions.
struct Scoreboard {
  struct Score {
    /// An accuracy with its 95% interval, or else a median distance, which is null if it is
    /// infinite.
    io::OrderedJson value;
    std::optional<std::array<double, 2>> interval = {};
    /// Empty where samples are not independent.
    std::vector<bool> by_sample = {};
  };
  struct Row {
    std::string model;
    std::map<std::string, std::string> conditions;
    std::map<std::string, Score> scores;
  };
  /// McNemar's exact test, of a row against the first.
  struct PairedTest {
    double difference;
    double p;
  };

  std::vector<Row> rows;
  /// Each names its attack, its threat, and the options that it was given.
  std::vector<std::string> columns;
  /// All conditions in which rows differ.
  std::vector<std::string> differing;
  /// The evaluations' warnings.
  std::vector<std::string> warnings;

  static Scoreboard of(const std::vector<StoredEvaluation>& evaluations);

  /// Nothing unless both rows have that accuracy on the same samples.
  std::optional<PairedTest> against_first(const Row& row, const std::string& column) const;
  /// The data, as far as all rows have it in common.
  std::string caption() const;
};

/// The attack with the options that it was given, and the model that it was transferred from.
std::string attack_label(const StoredEvaluation& evaluation);

/// The two-sided p of so many samples that only one model has right, and so many only the other.
double mcnemar_p(int64_t only_one, int64_t only_other);

}  // namespace temper::apps
