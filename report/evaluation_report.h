#pragma once

#include <temper/eval/evaluation.h>
#include <temper/eval/report.h>
#include <temper/report/table.h>

/// An evaluation as people and spreadsheets read it.
namespace temper::report {

/// Rows of a name and a text.
Rows data_rows(const eval::DataSummary& read);
/// The model, the data, the threat and the attack, which are known before the figures are.
Rows heading_rows(const eval::Report& report);

/// Clean and robust accuracy, or that on each corruption, or else a table of the report's parts.
Table figures_table(const eval::Report& report);
/// The median distances, or what has been certified. It is empty for any other evaluation.
std::vector<std::string> remarks_on(const eval::Report& report);
std::string distance_text(double distance);

/// What eval-robust prints.
std::string results_text(const eval::Report& report);
/// One self-contained HTML page.
std::string page(const eval::Report& report);

/// `png_predictions` is by sample, for those that were saved as PNG files.
std::string samples_csv(const eval::Evaluation& evaluation, const eval::Report& report,
                        const std::map<int64_t, int64_t>& png_predictions);
/// Each sample's verdict in each norm, and in their union.
std::string union_csv(const eval::Report& report);

}  // namespace temper::report
