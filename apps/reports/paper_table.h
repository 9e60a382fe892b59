#pragma once

#include <temper/apps/reports/comparison.h>

namespace temper::apps {

/// Means and sample deviations in percent, as "text", "markdown", "csv" or "latex".
std::string paper_table(const Comparison& comparison, const std::string& format);

}  // namespace temper::apps
