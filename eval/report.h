#pragma once

#include <temper/eval/summary.h>

/// A finished evaluation as people and spreadsheets read it. `report` is report.json's content.
namespace temper::eval {

/// Model, data, threat and attack, which are known before the figures are.
std::string heading(const Json& description, const Plan& plan);

std::string results_table(const Json& report);

std::string report_page(const Json& report, const Evaluation& evaluation);

/// `png_predictions` is by sample, for those that were saved as PNG files.
std::string samples_csv(const Evaluation& evaluation,
                        const std::map<int64_t, int64_t>& png_predictions);

}  // namespace temper::eval
