#pragma once

#include <temper/io/file.h>

#include <vector>

namespace temper::apps {

/// The test accuracies of finished runs, with the seeds of each recipe together.
struct Comparison {
  struct Row {
    /// The defense, and the keys that set it apart from other rows with that defense and model.
    std::string recipe;
    std::string arch;
    /// For each column, a fraction for each run.
    std::vector<std::vector<double>> accuracies;
  };

  /// The data and the threat.
  std::string caption;
  std::vector<std::string> columns;
  std::vector<Row> rows;

  /// Refuses a run that is not finished, a seed that comes twice, and runs that were not evaluated
  /// alike. A sweep's runs may differ in that, since its `swept` keys stand in their rows.
  static Comparison of(const std::vector<io::Path>& folders,
                       const std::vector<std::string>& swept = {});
};

}  // namespace temper::apps
