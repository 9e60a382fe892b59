#pragma once

#include <temper/eval/summary.h>

/// A finished evaluation as people and spreadsheets read it. `report` is report.json's content.
namespace temper::apps {

using eval::Evaluation;

/// Model, data, threat and attack, which are known before the figures are.
std::string heading(const io::OrderedJson& description, const eval::Plan& plan);

/// Of one that is null where it is infinite.
std::string distance_text(const io::OrderedJson& distance);

std::string results_table(const io::OrderedJson& report);

std::string report_page(const io::OrderedJson& report, const Evaluation& evaluation);

/// `png_predictions` is by sample, for those that were saved as PNG files.
std::string samples_csv(const Evaluation& evaluation,
                        const std::map<int64_t, int64_t>& png_predictions);

}  // namespace temper::apps
