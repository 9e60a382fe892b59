#pragma once

#include <temper/eval/evaluation.h>
#include <temper/io/zoo.h>

namespace temper::eval {

/// The figures of a finished evaluation, as report.json has them. Where there are several radii,
/// `robust_accuracy` and the classes' figures are those at the largest.
Json summarise(const Evaluation& evaluation);

Json as_json(const Settings& settings);
Json as_json(const io::ZooEntry& published);

/// Wilson's 95% interval.
std::array<double, 2> confidence_interval(int64_t successes, int64_t trials);

/// The first setting or hash in which two reports differ, in words; empty if there is none.
/// `ours` and `theirs` are objects such as report.json's "settings".
std::string first_difference(const Json& ours, const Json& theirs);

std::string to_text(const Json& json);
Json read_json(const io::Path& file);

}  // namespace temper::eval
