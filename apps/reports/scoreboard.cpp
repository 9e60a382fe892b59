#include <temper/apps/reports/scoreboard.h>

#include <set>

namespace temper::apps {
namespace {

using Conditions = std::map<std::string, std::string>;

constexpr size_t kShownDigits = 12;
constexpr const char* kImagesKey = "hash of images";

std::string word_of(const io::OrderedJson& value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "none" : value.dump();
}

std::string short_hash(const io::OrderedJson& part) {
  return word_of(part.at("sha256")).substr(0, kShownDigits);
}

/// Models differ in these as a matter of course, so they only tell one name or file's rows apart.
bool describes_model(const std::string& key) { return key.starts_with("model's "); }

Conditions conditions_of(const StoredEvaluation& evaluation) {
  const auto& report = evaluation.report;
  const auto& [model, data, settings] =
      std::tie(report.at("model"), report.at("data"), report.at("settings"));
  Conditions all{{"model's hash", short_hash(model)},
                 {"resize", word_of(model.value("resize", io::OrderedJson()))},
                 {"draws", word_of(report.value("draws", io::OrderedJson(1)))}};
  for (const std::string key : {"arch", "mean", "std", "per_image", "pick", "options"})
    all["model's " + key] = word_of(model.value(key, io::OrderedJson()));
  if (report.contains("corruptions")) {
    all["corrupted images"] =
        word_of(report.at("samples_in_cell")) + " in a cell, " + short_hash(data);
    return all;
  }
  for (const char* key : {"split", "samples"}) all[key] = word_of(data.at(key));
  all["data"] = word_of(data.at("name"));
  all["preprocessing"] = word_of(data.value("preprocessing", io::OrderedJson()));
  all[kImagesKey] = short_hash(data);
  all["seed"] = word_of(settings.at("seed"));
  all["precision"] = word_of(settings.at("precision"));
  // A suite runs otherwise on a model that is randomised or gives no gradient.
  std::vector<std::string> stages;
  for (const auto& attack : report.at("curve").back().at("attacks"))
    stages.push_back(attack.at("name"));
  all[word_of(settings.at("attack")) + " ran"] = join(stages, "+");
  return all;
}

Scoreboard::Score score_of(std::vector<bool> by_sample) {
  const auto figure = eval::figure(std::ranges::count(by_sample, true), std::ssize(by_sample));
  return {figure["accuracy"], figure["interval"].get<std::array<double, 2>>(),
          std::move(by_sample)};
}

using Scores = std::vector<std::pair<std::string, Scoreboard::Score>>;

Scores scores_of(const StoredEvaluation& evaluation) {
  const auto& report = evaluation.report;
  if (report.contains("corruptions"))
    return {{"corruptions",
             {report.at("robust_accuracy"),
              report.at("mean").at("interval").get<std::array<double, 2>>()}}};
  Scores scores{{"clean", score_of(evaluation.correct())}};
  const auto attack = attack_label(evaluation);
  for (const auto& point : report.at("curve"))
    scores.emplace_back(attack + " at " + word_of(point.at("threat")),
                        score_of(evaluation.robust_at(point.at("eps"))));
  if (report.contains("distances"))
    scores.emplace_back(attack + " median " + word_of(report["distances"].at("norm")),
                        Scoreboard::Score{report["distances"].at("median")});
  return scores;
}

void add_once(std::vector<std::string>& list, const std::string& entry) {
  if (std::ranges::count(list, entry) == 0) list.push_back(entry);
}

void add_scores(Scoreboard& board, const StoredEvaluation& evaluation, const Scores& scores) {
  const auto conditions = conditions_of(evaluation);
  const auto fits = [&](const Scoreboard::Row& row) {
    return row.model == evaluation.model_name() &&
           std::ranges::all_of(conditions,
                               [&](const auto& item) {
                                 return !row.conditions.contains(item.first) ||
                                        row.conditions.at(item.first) == item.second;
                               }) &&
           std::ranges::all_of(scores, [&](const auto& item) {
             return !row.scores.contains(item.first) ||
                    row.scores.at(item.first).value == item.second.value;
           });
  };
  auto row = std::ranges::find_if(board.rows, fits);
  if (row == board.rows.end()) row = board.rows.insert(row, {evaluation.model_name(), {}, {}});
  row->conditions.insert(conditions.begin(), conditions.end());
  row->scores.insert(scores.begin(), scores.end());
  for (const auto& item : scores) add_once(board.columns, item.first);
  for (const auto& warning : evaluation.report.at("warnings"))
    add_once(board.warnings, evaluation.model_name() + ": " + word_of(warning));
}

void add_evaluation(Scoreboard& board, const StoredEvaluation& evaluation) try {
  if (evaluation.parts.empty()) return add_scores(board, evaluation, scores_of(evaluation));
  std::vector<std::string> attacks;
  std::vector<std::string> threats;
  for (const auto& part : evaluation.parts) {
    add_evaluation(board, part);
    add_once(attacks, attack_label(part));
    threats.push_back(part.report.at("curve").back().at("threat"));
  }
  if (!evaluation.is_union()) return;
  add_scores(board, evaluation.parts.front(),
             {{join(attacks, " and ") + " at the union of " + join(threats),
               score_of(robust_in_all(evaluation.parts))}});
} catch (const io::OrderedJson::exception& error) {
  refuse(evaluation.folder.string(),
         " has a report.json that eval-robust did not write: ", error.what());
}

}  // namespace

std::string attack_label(const StoredEvaluation& evaluation) {
  const auto settings = eval::current_settings(evaluation.report.at("settings"));
  std::vector<std::string> given;
  for (const char* key : {"steps", "step_size", "restarts"}) {
    if (const auto value = settings.value(key, io::OrderedJson()); !value.is_null())
      given.push_back(c10::str(key, " ", number_text(value)));
  }
  const auto options = settings.value("options", io::OrderedJson());
  for (const auto& [key, value] : options.items()) given.push_back(key + " " + word_of(value));
  return word_of(settings.at("attack")) + (given.empty() ? "" : " (" + join(given) + ")") +
         (evaluation.report.contains("transfer_from")
              ? " from " + evaluation.model_name("transfer_from")
              : "");
}

Scoreboard Scoreboard::of(const std::vector<StoredEvaluation>& evaluations) {
  Scoreboard board;
  for (const auto& evaluation : evaluations) add_evaluation(board, evaluation);
  std::set<std::string> differing;
  for (const Row& row : board.rows) {
    for (const Row& other : board.rows) {
      const bool same_file =
          row.conditions.at("model's hash") == other.conditions.at("model's hash");
      for (const auto& [key, value] : row.conditions) {
        if (!other.conditions.contains(key) || other.conditions.at(key) == value) continue;
        if (!describes_model(key) || same_file || row.model == other.model) differing.insert(key);
      }
    }
  }
  board.differing.assign(differing.begin(), differing.end());
  return board;
}

std::optional<Scoreboard::PairedTest> Scoreboard::against_first(const Row& row,
                                                                const std::string& column) const {
  const Row& first = rows.front();
  if (&row == &first || !row.scores.contains(column) || !first.scores.contains(column)) return {};
  const auto& [ours, theirs] =
      std::tie(row.scores.at(column).by_sample, first.scores.at(column).by_sample);
  if (ours.empty() || ours.size() != theirs.size() ||
      row.conditions.at(kImagesKey) != first.conditions.at(kImagesKey))
    return {};
  int64_t gained = 0;
  int64_t lost = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] != theirs[i]) ++(ours[i] ? gained : lost);
  }
  return PairedTest{static_cast<double>(gained - lost) / static_cast<double>(ours.size()),
                    mcnemar_p(gained, lost)};
}

std::string Scoreboard::caption() const {
  std::vector<std::string> shared;
  for (const Row& row : rows) {
    for (const std::string key : {"data", "split", "samples"}) {
      if (row.conditions.contains(key) && std::ranges::count(differing, key) == 0)
        add_once(shared, row.conditions.at(key) + (key == "data"    ? ""
                                                   : key == "split" ? " set"
                                                                    : " images"));
    }
  }
  shared.emplace_back("accuracy in percent with its 95% interval");
  return join(shared);
}

double mcnemar_p(int64_t only_one, int64_t only_other) {
  const auto count = static_cast<double>(only_one + only_other);
  double tail = 0;
  double log_term = -count * std::log(2.0);
  for (int64_t k = 0; k <= std::min(only_one, only_other); ++k) {
    tail += std::exp(log_term);
    log_term += std::log((count - static_cast<double>(k)) / static_cast<double>(k + 1));
  }
  return std::min(1.0, 2 * tail);
}

}  // namespace temper::apps
