#include <temper/report/evaluation_report.h>
#include <temper/report/scoreboard.h>

#include <fmt/format.h>

namespace temper::report {
namespace {

/// The data, as far as all rows have it in common.
std::string caption_of(const Scoreboard& board) {
  std::vector<std::string> shared;
  for (const auto& [key, unit] :
       {std::pair{"data", ""}, {"split", " set"}, {"samples", " images"}}) {
    const auto row = std::ranges::find_if(
        board.rows, [key = key](const auto& each) { return each.conditions.contains(key); });
    if (row != board.rows.end() && std::ranges::count(board.differing, key) == 0)
      shared.push_back(row->conditions.at(key) + unit);
  }
  shared.emplace_back("accuracy in percent with its 95% interval");
  return join(shared);
}

std::string score_text(const Scoreboard::Score& score) {
  if (!score.interval) return distance_text(score.value);
  return fmt::format("{:.2f} ({:.1f}, {:.1f})", 100 * score.value, 100 * score.interval->at(0),
                     100 * score.interval->at(1));
}

std::array<std::string, 3> score_cells(const Scoreboard::Score& score) {
  const auto in_percent = [](double share) { return fmt::format("{:.2f}", 100 * share); };
  if (!score.interval) return {fmt::to_string(score.value)};
  return {in_percent(score.value), in_percent(score.interval->at(0)),
          in_percent(score.interval->at(1))};
}

}  // namespace

Table Scoreboard::table() const {
  Table table{{{"model"}}, 1 + differing.size(), caption_of(*this), warnings};
  std::ranges::copy(differing, std::back_inserter(table.rows[0]));
  table.for_csv = table.rows;
  for (const auto& column : columns) {
    table.rows[0].push_back(column);
    for (const char* part : {"", ": low", ": high", ": p against the first"})
      table.for_csv[0].push_back(column + part);
  }
  Rows tests;
  for (const Row& row : rows) {
    auto& cells = table.rows.emplace_back(1, row.of.model.name());
    for (const auto& key : differing)
      cells.push_back(row.conditions.contains(key) ? row.conditions.at(key) : "");
    auto& numbers = table.for_csv.emplace_back(cells);
    auto tested = cells;
    tested[0] += " minus the first row";
    bool is_tested = false;
    for (const auto& column : columns) {
      const auto score = row.scores.find(column);
      const bool has_score = score != row.scores.end();
      cells.push_back(has_score ? score_text(score->second) : "");
      std::ranges::copy(has_score ? score_cells(score->second) : std::array<std::string, 3>(),
                        std::back_inserter(numbers));
      const auto test = against_first(row, column);
      tested.push_back(test ? fmt::format("{:+.2f} (p = {:.2g})", 100 * test->difference, test->p)
                            : "");
      numbers.push_back(test ? fmt::format("{:.3g}", test->p) : "");
      is_tested = is_tested || test;
    }
    if (is_tested) tests.push_back(tested);
  }
  if (!tests.empty()) table.caption += "; p is of McNemar's exact test";
  std::ranges::copy(tests, std::back_inserter(table.rows));
  return table;
}

}  // namespace temper::report
