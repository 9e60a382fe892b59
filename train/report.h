#pragma once

#include <temper/eval/plan.h>
#include <temper/train/history.h>
#include <temper/train/recipe.h>

/// A run's figures as people read them.
namespace temper::train {

/// The last epoch of the history, for the log.
std::string epoch_line(const Recipe& recipe, const History& history, int64_t images);

/// The figures of the best and last weights on the test set.
std::string results_table(const Recipe& recipe, const History& history);

/// `judgement` is the report of the evaluation that ended the run, or null.
std::string report_page(const Recipe& recipe, const History& history, const eval::Json& judgement);

}  // namespace temper::train
