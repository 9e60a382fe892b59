#pragma once

#include <temper/apps/reports/stored_evaluation.h>

namespace temper::apps {

/// An SVG file of accuracy against radius, with a panel for each norm. A minimum-norm attack's
/// curve is a staircase through all of its distances, and any other's has a mark at each radius.
std::string curves_svg(const std::vector<StoredEvaluation>& evaluations);

}  // namespace temper::apps
