#pragma once

#include <temper/eval/report.h>
#include <temper/report/chart.h>

namespace temper::report {

/// Accuracy against radius. A minimum-norm attack's curve is a staircase through all of its
/// distances, and any other's has a mark at each radius.
Panel accuracy_panel(const eval::Report& report);

/// An SVG file of those curves, with a panel for each norm.
std::string plot(std::span<const eval::Report> reports);

}  // namespace temper::report
