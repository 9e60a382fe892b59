#pragma once

#include <temper/eval/evaluation.h>
#include <temper/eval/report.h>

namespace temper::eval {

/// What a report can say before any sample is attacked. It completes `identity` from the plan.
Report begin_report(const Evaluation& evaluation, Identity identity);

/// Adds the figures of a finished evaluation.
void add_figures(const Evaluation& evaluation, Report& report);

}  // namespace temper::eval
