#include <temper/apps/reports/stored_evaluation.h>

namespace temper::apps {
namespace {

/// Calls `take` with each line's cells, less their quotes.
void for_each_csv_row(std::string_view text,
                      const std::function<void(const std::vector<std::string>&)>& take) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (const char letter : text) {
    if (letter == '"') {
      quoted = !quoted;
    } else if (quoted || (letter != ',' && letter != '\n' && letter != '\r')) {
      cells.back() += letter;
    } else if (letter == ',') {
      cells.emplace_back();
    } else if (letter == '\n') {
      take(std::exchange(cells, {""}));
    }
  }
}

std::vector<StoredEvaluation::Sample> read_samples(const io::Path& file) {
  std::vector<std::string> heading;
  std::vector<StoredEvaluation::Sample> samples;
  for_each_csv_row(io::read_file(file), [&](const std::vector<std::string>& cells) {
    if (heading.empty()) {
      heading = cells;
      return;
    }
    const auto number = [&](const char* name, bool may_lack) {
      const size_t column = std::ranges::find(heading, name) - heading.begin();
      const auto text = column < cells.size() ? cells[column] : "?";
      if (may_lack && (text.empty() || text == "inf")) return HUGE_VAL;
      const auto value = parse_number(text);
      if (!value || std::abs(*value) > 1e15 || (!may_lack && *value != std::floor(*value)))
        refuse(file.string(), ": sample ", samples.size(), " has no number as its ", name);
      return *value;
    };
    if (number("index", false) != static_cast<double>(samples.size()))
      refuse(file.string(), " is not in the order in which it was written");
    samples.push_back({static_cast<int64_t>(number("label", false)),
                       static_cast<int64_t>(number("clean_prediction", false)), number("eps", true),
                       number("distance", true)});
  });
  return samples;
}

/// A spreadsheet that saves the file again may have rounded its radii, or dropped rows.
void check_against_report(const StoredEvaluation& stored) {
  bool agrees =
      stored.report.at("samples") == stored.samples.size() &&
      stored.report.at("clean").at("correct") == std::ranges::count(stored.correct(), true);
  for (const auto& point : stored.report.at("curve"))
    agrees = agrees &&
             point.at("correct") == std::ranges::count(stored.robust_at(point.at("eps")), true);
  if (!agrees) {
    refuse((stored.folder / "samples.csv").string(),
           " does not give the figures of report.json; the same command with --resume writes it "
           "again");
  }
}

}  // namespace

StoredEvaluation StoredEvaluation::read(const io::Path& place) try {
  if (!exists(place)) refuse(place.string(), ": no such file or folder");
  auto folder = place.filename() == "report.json" ? absolute(place).parent_path() : place;
  if (exists(folder / "recipe.toml") && is_directory(folder / "evaluation")) folder /= "evaluation";
  if (!exists(folder / "report.json")) {
    refuse(place.string(), exists(folder / "evaluation.json")
                               ? " is not finished; go on with --resume"
                               : " is not an evaluation's folder");
  }
  StoredEvaluation stored{folder, eval::read_json(folder / "report.json")};
  if (stored.report.at("format") > eval::kReportFormat)
    refuse(place.string(), " is of a later release");
  for (const std::string name : stored.report.value("parts", io::OrderedJson::array())) {
    if (name.empty() || name.find('/') != std::string::npos || name == "." || name == "..")
      refuse(place.string(), ": '", name, "' is not the name of a part");
    stored.parts.push_back(read(folder / name));
  }
  if (!stored.parts.empty() || stored.report.contains("corruptions")) return stored;
  stored.samples = read_samples(folder / "samples.csv");
  check_against_report(stored);
  return stored;
} catch (const io::OrderedJson::exception& error) {
  refuse(place.string(), " has a report.json that eval-robust did not write: ", error.what());
}

std::string StoredEvaluation::model_name(const char* key) const {
  const io::Path path = report.at(key).at("path").get<std::string>();
  return path.filename() == "best.safetensors" && path.has_parent_path() ? path.parent_path()
                                                                         : path;
}

std::vector<bool> StoredEvaluation::correct() const {
  std::vector<bool> verdicts(samples.size());
  for (size_t i = 0; i < samples.size(); ++i)
    verdicts[i] = samples[i].label == samples[i].clean_prediction;
  return verdicts;
}

std::vector<bool> StoredEvaluation::robust_at(double eps) const {
  std::vector<bool> verdicts(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) verdicts[i] = samples[i].fails_at > eps;
  return verdicts;
}

std::vector<bool> robust_in_all(const std::vector<StoredEvaluation>& evaluations) {
  auto all = evaluations.front().correct();
  for (const auto& each : evaluations) {
    if (each.report.at("data").at("sha256") != evaluations.front().report.at("data").at("sha256") ||
        each.samples.size() != all.size() ||
        each.report.at("model").at("sha256") != evaluations.front().report.at("model").at("sha256"))
      refuse(each.folder.string(), " is not of the model and the samples of ",
             evaluations.front().folder.string());
    for (size_t i = 0; i < all.size(); ++i) all[i] = all[i] && std::isinf(each.samples[i].fails_at);
  }
  return all;
}

}  // namespace temper::apps
