#pragma once

#include <temper/eval/evaluation.h>
#include <temper/io/file.h>
#include <temper/io/zoo/zoo.h>

namespace temper::eval {

/// Format 2 added `run.devices`.
inline constexpr int kReportFormat = 2;

/// The figures of a finished evaluation, as report.json has them. Where there are several radii,
/// `robust_accuracy` and the classes' figures are those at the largest.
io::OrderedJson summarise(const Evaluation& evaluation);

io::OrderedJson as_json(const Settings& settings);
/// Stored settings as they would be written now, when a flag and its key are one setting.
io::OrderedJson current_settings(io::OrderedJson stored);
io::OrderedJson as_json(const io::ZooEntry& published);

/// The count, the accuracy and its interval.
io::OrderedJson figure(int64_t correct, int64_t samples);

/// Of all samples: 0 for one that was wrong already, and infinity for one without an example.
std::vector<double> rising_distances(const Evaluation& evaluation);

/// Whether a search in this precision is the standard one, on whichever device.
bool is_standard_precision(const io::OrderedJson& word);

/// Wilson's 95% interval.
std::array<double, 2> confidence_interval(int64_t successes, int64_t trials);

/// The first setting or hash in which two reports differ, in words; empty if there is none.
/// `ours` and `theirs` are objects such as report.json's "settings". A key that either lacks is
/// null.
std::string first_difference(const io::OrderedJson& ours, const io::OrderedJson& theirs);

std::string to_text(const io::OrderedJson& json);
io::OrderedJson read_json(const io::Path& file);

/// What its "search" and its "confirmation" compute in.
io::OrderedJson precisions(const Evaluation& evaluation);

}  // namespace temper::eval
