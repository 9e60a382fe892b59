#pragma once

#include <temper/report/table.h>
#include <temper/train/run.h>

namespace temper::report {

/// Each run's method, with what sets its recipe apart from the others. Seeds share a label.
std::vector<std::string> labels_of(std::span<const train::Run> runs);

/// The test accuracies of finished runs in percent, as the mean and the sample deviation over the
/// seeds of each recipe. It refuses a seed that comes twice, and runs that were not evaluated
/// alike. The runs of a sweep may differ in that, since its `swept` keys stand in their rows.
Table compare_runs(std::span<const train::Run> runs, const std::vector<std::string>& swept = {});

}  // namespace temper::report
