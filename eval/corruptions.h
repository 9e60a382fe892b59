#pragma once

#include <temper/eval/evaluation.h>

namespace temper::eval {

/// The figures of a finished evaluation without an attack on `data::open_corruptions`, as
/// report.json has them. `robust_accuracy` is the mean of all corruptions and severities.
io::OrderedJson summarise_corruptions(const Evaluation& evaluation);

}  // namespace temper::eval
