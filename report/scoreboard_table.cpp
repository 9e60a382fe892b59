#include <temper/report/evaluation_report.h>
#include <temper/report/scoreboard.h>

#include <fmt/format.h>

namespace temper::report {
namespace {

/// The data, as far as all rows have it in common.
std::string caption_of(const Scoreboard& board, const char* figures) {
  std::vector<std::string> shared;
  for (const auto& [key, unit] :
       {std::pair{"data", ""}, {"split", " set"}, {"samples", " images"}}) {
    const auto row = std::ranges::find_if(
        board.rows, [key = key](const auto& each) { return each.conditions.contains(key); });
    if (row != board.rows.end() && std::ranges::count(board.differing, key) == 0)
      shared.push_back(row->conditions.at(key) + unit);
  }
  shared.emplace_back(figures);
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

std::string Scoreboard::name_over_seeds(const eval::Identity& identity) const {
  const auto& model = identity.model;
  const bool has_namesake = std::ranges::any_of(rows, [&](const Row& row) {
    return row.of.model.name() == model.name() && row.of.model.sha256 != model.sha256;
  });
  return model.label.empty() && has_namesake ? model.name() + " " + model.sha256.substr(0, 8)
                                             : model.name();
}

std::vector<std::string> Scoreboard::differing_beyond_seeds() const {
  auto keys = differing;
  std::erase_if(keys,
                [](const std::string& key) { return key == "seed" || key == "model's hash"; });
  return keys;
}

Table Scoreboard::table_over_seeds() const {
  const auto keys = differing_beyond_seeds();
  Table table{{{"model"}},
              1 + keys.size(),
              caption_of(*this, "accuracy in percent, as the mean ± the deviation over seeds"),
              warnings};
  std::ranges::copy(keys, std::back_inserter(table.rows[0]));
  std::vector<std::vector<const Row*>> groups(1);
  for (const Row& row : rows) {
    std::vector cells{name_over_seeds(row.of)};
    for (const auto& key : keys)
      cells.push_back(row.conditions.contains(key) ? row.conditions.at(key) : "");
    const size_t place =
        std::find(table.rows.begin() + 1, table.rows.end(), cells) - table.rows.begin();
    if (place == table.rows.size()) table.rows.push_back(cells);
    groups.resize(table.rows.size());
    groups[place].push_back(&row);
  }
  for (size_t i = 0; i < groups.size(); ++i)
    table.rows[i].push_back(i == 0 ? "seeds" : std::to_string(groups[i].size()));
  table.for_csv = table.rows;
  for (const auto& column : columns) {
    table.rows[0].push_back(column);
    table.for_csv[0].insert(table.for_csv[0].end(), {column, column + " deviation"});
    for (size_t i = 1; i < groups.size(); ++i) {
      std::vector<double> values;
      for (const Row* row : groups[i]) {
        if (const auto score = row->scores.find(column); score != row->scores.end())
          values.push_back(score->second.value * (score->second.interval ? 100 : 1));
      }
      const bool is_distance = column.find(" median ") != std::string::npos;
      const auto [mean, deviation] = mean_and_deviation(values, is_distance ? 4 : 2);
      const bool is_partial = !values.empty() && values.size() < groups[i].size();
      table.rows[i].push_back(
          c10::str(mean, deviation.empty() ? "" : " ± ", deviation,
                   is_partial ? c10::str(" (", values.size(), " of them)") : ""));
      table.for_csv[i].insert(table.for_csv[i].end(), {mean, deviation});
    }
  }
  return table;
}

Table Scoreboard::table() const {
  Table table{{{"model"}},
              1 + differing.size(),
              caption_of(*this, "accuracy in percent with its 95% interval"),
              warnings};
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
