#include <temper/apps/reports/paper_table.h>
#include <temper/apps/reports/tables.h>
#include <temper/core/text.h>

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <numeric>

namespace temper::apps {
namespace {

using Cells = std::vector<std::string>;

/// One run has no deviation.
Cells mean_and_deviation(const std::vector<double>& shares) {
  const auto count = static_cast<double>(shares.size());
  const double mean = std::accumulate(shares.begin(), shares.end(), 0.0) / count;
  double squares = 0;
  for (const double share : shares) squares += (share - mean) * (share - mean);
  return {fmt::format("{:.2f}", 100 * mean),
          count > 1 ? fmt::format("{:.2f}", 100 * std::sqrt(squares / (count - 1))) : ""};
}

/// Without `plus_minus`, the deviation has a column of its own.
Rows cells_of(const Comparison& comparison,
              const std::function<std::string(const std::string&)>& as_text,
              const std::string& plus_minus) {
  Rows rows{{"recipe", "model", "runs"}};
  for (const auto& column : comparison.columns) {
    rows[0].push_back(as_text(column));
    if (plus_minus.empty()) rows[0].push_back(as_text(column + " deviation"));
  }
  for (const auto& [recipe, arch, accuracies] : comparison.rows) {
    Cells& cells = rows.emplace_back(
        Cells{as_text(recipe), as_text(arch), std::to_string(accuracies.front().size())});
    for (const auto& shares : accuracies) {
      const auto figures = mean_and_deviation(shares);
      if (plus_minus.empty()) {
        cells.insert(cells.end(), figures.begin(), figures.end());
      } else {
        cells.push_back(figures[1].empty() ? figures[0] : join(figures, plus_minus));
      }
    }
  }
  return rows;
}

}  // namespace

std::string paper_table(const Comparison& comparison, const std::string& format) {
  const auto caption = printable(comparison.caption);
  if (format == "text") return caption + "\n" + text_table(cells_of(comparison, printable, " ± "));
  if (format == "markdown")
    return markdown_text(caption) + "\n\n" +
           markdown_table(cells_of(comparison, printable, " ± "), 2);
  std::string text;
  if (format == "csv") {
    for (const auto& row : cells_of(comparison, csv_text, "")) text += join(row, ",") + "\n";
    return text;
  }
  return "% " + caption + "\n" + latex_table(cells_of(comparison, latex_text, " $\\pm$ "), 2);
}

}  // namespace temper::apps
