#pragma once

#include <temper/io/formats/event_file.h>
#include <temper/train/run.h>

/// A run's figures as people and tools read them.
namespace temper::report {

using train::History;
using train::Recipe;

/// The last epoch of the history, for the log.
std::string epoch_line(const Recipe& recipe, const History& history, int64_t images);

/// What train-robust prints: the figures of the best and last weights on the test set, and those of
/// the final evaluation.
std::string results_text(const train::Run& run);

/// One self-contained HTML page. `data_read` says what has been read.
std::string page(const train::Run& run, const std::string& data_read);

/// The text of metrics.jsonl.
std::string metrics_lines(const History& history);
/// The metrics for TensorBoard.
std::vector<io::Scalar> scalars_of(const History& history);

}  // namespace temper::report
