#pragma once

#include <temper/eval/report.h>
#include <temper/report/chart.h>
#include <temper/train/run.h>

namespace temper::report {

/// Accuracy against radius. A minimum-norm attack's curve is a staircase through all of its
/// distances, and any other's has a mark at each radius.
Panel accuracy_panel(const eval::Report& report);

/// An SVG file of those curves, with a panel for each norm.
/// `over_seeds` draws the mean of those that a table over seeds would join.
std::string plot(std::span<const eval::Report> reports, bool over_seeds = false);

/// An SVG file of the runs' validation accuracies and training losses.
std::string plot(std::span<const train::Run> runs, bool over_seeds = false);

}  // namespace temper::report
