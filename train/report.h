#pragma once

#include <temper/train/history.h>
#include <temper/train/recipe.h>

/// A run's figures as people read them.
namespace temper::train {

/// The last epoch of the history, for the log.
std::string epoch_line(const Recipe& recipe, const History& history, int64_t images);

/// The figures of the best and last weights on the test set.
std::string results_table(const Recipe& recipe, const History& history);

std::string report_page(const Recipe& recipe, const History& history);

}  // namespace temper::train
