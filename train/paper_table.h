#pragma once

#include <temper/train/comparison.h>

namespace temper::train {

/// Means and sample deviations in percent, as "text", "csv" or "latex".
std::string paper_table(const Comparison& comparison, const std::string& format);

}  // namespace temper::train
