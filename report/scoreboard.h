#pragma once

#include <temper/eval/report.h>
#include <temper/report/table.h>

namespace temper::report {

using Conditions = std::map<std::string, std::string>;

/// Finished evaluations as models by attacks. A model's evaluations share a row if they were made
/// under the same conditions.
struct Scoreboard {
  struct Score {
    /// An accuracy with its 95% interval, or else a median distance.
    double value;
    std::optional<std::array<double, 2>> interval = {};
    /// Undefined where samples are not independent.
    at::Tensor by_sample = {};
  };
  struct Row {
    eval::Identity of;
    Conditions conditions = {};
    std::map<std::string, Score> scores = {};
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
  std::vector<std::string> warnings;

  static Scoreboard of(std::span<const eval::Report> reports, bool allows_partial = false);

  /// Nothing unless both rows have that accuracy on the same samples.
  std::optional<PairedTest> against_first(const Row& row, const std::string& column) const;

  Table table() const;
  /// The mean and the sample deviation over the rows that have one `name_over_seeds`, and differ
  /// only in their seeds or weights.
  Table table_over_seeds() const;
  /// A row's given name. Without one, only the same weights share it.
  std::string name_over_seeds(const eval::Identity& identity) const;
  /// Those of `differing` that do not come from a seed.
  std::vector<std::string> differing_beyond_seeds() const;
};

/// What sets an evaluation's row apart, by the names that its columns have.
Conditions conditions_of(const eval::Report& report);

/// Each option that the attack was given, as in "steps 3", and for triage that it is not standard.
std::vector<std::string> attack_qualifiers(const eval::Identity& identity);

/// The attack with those options, and the model that it was transferred from.
std::string attack_label(const eval::Identity& identity);

/// The two-sided p of so many samples that only one model has right, and so many only the other.
double mcnemar_p(int64_t only_one, int64_t only_other);

}  // namespace temper::report
