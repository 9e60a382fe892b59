#pragma once

#include <temper/eval/report.h>

namespace temper::eval {

/// Whether an accuracy misses the lowest that is allowed, by more than a rounding.
inline bool is_below(double accuracy, double lowest) { return accuracy < lowest - 1e-12; }

/// Thresholds that a report has to meet. All are fractions.
struct Gate {
  std::optional<double> min_robust = {};
  std::optional<double> min_clean = {};
  /// An earlier report, from which neither accuracy may fall by more than `max_drop` at any
  /// epsilon.
  std::optional<Report> baseline = {};
  double max_drop = 0;

  /// Refuses a baseline with other samples or settings.
  void check_comparable(const Identity& identity) const;

  /// A line for each threshold that is missed.
  std::vector<std::string> misses(const Report& report) const;
};

}  // namespace temper::eval
