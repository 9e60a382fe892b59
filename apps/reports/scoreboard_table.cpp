#include <temper/apps/reports/evaluation_report.h>
#include <temper/apps/reports/html.h>
#include <temper/apps/reports/scoreboard_table.h>
#include <temper/apps/reports/tables.h>

#include <fmt/format.h>

namespace temper::apps {
namespace {

/// The heading, and each row's model and conditions.
Rows label_cells(const Scoreboard& board) {
  Rows rows{{"model"}};
  rows[0].insert(rows[0].end(), board.differing.begin(), board.differing.end());
  for (const auto& row : board.rows) {
    auto& cells = rows.emplace_back(1, row.model);
    for (const auto& key : board.differing)
      cells.push_back(row.conditions.contains(key) ? row.conditions.at(key) : "");
  }
  return rows;
}

std::string score_text(const Scoreboard::Score& score) {
  if (!score.interval) return distance_text(score.value);
  return fmt::format("{:.2f} ({:.1f}, {:.1f})", 100 * score.value.get<double>(),
                     100 * score.interval->at(0), 100 * score.interval->at(1));
}

/// Below the figures, a line for each row that can be tested against the first.
Rows cells_to_read(const Scoreboard& board) {
  auto rows = label_cells(board);
  rows[0].insert(rows[0].end(), board.columns.begin(), board.columns.end());
  Rows tests;
  for (size_t i = 1; const auto& row : board.rows) {
    auto& cells = rows[i++];
    auto tested = cells;
    tested[0] += " less the first";
    bool any = false;
    for (const auto& column : board.columns) {
      cells.push_back(row.scores.contains(column) ? score_text(row.scores.at(column)) : "");
      const auto test = board.against_first(row, column);
      tested.push_back(test ? fmt::format("{:+.2f} (p = {:.2g})", 100 * test->difference, test->p)
                            : "");
      any = any || test;
    }
    if (any) tests.push_back(tested);
  }
  rows.insert(rows.end(), tests.begin(), tests.end());
  return rows;
}

std::string scoreboard_csv(const Scoreboard& board) {
  auto rows = label_cells(board);
  for (auto& row : rows) std::ranges::transform(row, row.begin(), csv_text);
  for (const auto& column : board.columns) {
    for (const char* part : {"", ": low", ": high", ": p against the first"})
      rows[0].push_back(csv_text(column + part));
    for (size_t i = 1; const auto& row : board.rows) {
      std::array<std::string, 4> cells;
      const auto in_percent = [](double share) { return fmt::format("{:.2f}", 100 * share); };
      if (const auto found = row.scores.find(column); found != row.scores.end()) {
        const auto& [value, interval, by_sample] = found->second;
        cells[0] = value.is_null() ? "inf" : value.dump();
        if (interval)
          cells = {in_percent(value), in_percent(interval->at(0)), in_percent(interval->at(1))};
      }
      if (const auto test = board.against_first(row, column))
        cells[3] = fmt::format("{:.3g}", test->p);
      std::ranges::copy(cells, std::back_inserter(rows[i++]));
    }
  }
  std::string text;
  for (const auto& row : rows) text += join(row, ",") + "\n";
  return text;
}

}  // namespace

std::string scoreboard_table(const Scoreboard& board, const std::string& format) {
  if (format == "csv") return scoreboard_csv(board);
  auto rows = cells_to_read(board);
  const size_t labels = 1 + board.differing.size();
  const auto caption =
      printable(board.caption()) +
      (rows.size() > 1 + board.rows.size() ? "; p is of McNemar's exact test" : "");
  if (format == "html")
    return html::warnings(board.warnings) + "<p>" + html::escape(caption) + "</p>" +
           html::table(rows);
  std::string notes;
  for (const auto& warning : board.warnings) {
    const auto line = "warning: " + printable(warning);
    notes += (format == "latex"      ? "% " + line
              : format == "markdown" ? "\n" + markdown_text(line)
                                     : line) +
             "\n";
  }
  if (format == "text") return caption + "\n" + text_table(rows) + notes;
  if (format == "markdown")
    return markdown_text(caption) + "\n\n" + markdown_table(rows, labels) + notes;
  for (auto& row : rows) std::ranges::transform(row, row.begin(), latex_text);
  return "% " + caption + "\n" + latex_table(rows, labels) + notes;
}

}  // namespace temper::apps
