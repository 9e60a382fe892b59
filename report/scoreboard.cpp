#include <temper/eval/plan.h>
#include <temper/report/scoreboard.h>

#include <set>

namespace temper::report {
namespace {

using Scores = std::vector<std::pair<std::string, Scoreboard::Score>>;

constexpr size_t kShownDigits = 12;

/// Models differ in these as a matter of course, so they only tell one name or file's rows apart.
bool describes_model(const std::string& key) { return key.starts_with("model's "); }

Scoreboard::Score score_of(const at::Tensor& by_sample) {
  const auto figure = eval::Figure::of(by_sample);
  return {figure.accuracy(), figure.interval(), by_sample};
}

Scores scores_of(const eval::Report& report) {
  if (report.corruptions)
    return {{"corruptions", {report.robust_accuracy(), report.corruptions->interval}}};
  if (!report.samples.labels.defined())
    refuse(report.folder.string(),
           " lacks the results of its samples; the same command with --resume writes them again");
  Scores scores{report.certification
                    ? std::pair("smoothed, clean", score_of(report.samples.certified_radii > 0))
                    : std::pair("clean", score_of(report.samples.correct()))};
  const auto attack = attack_label(report.of);
  for (const auto& figure : report.robust) {
    if (figure.certified)
      scores.emplace_back("certified at " + figure.threat,
                          score_of(report.samples.certified_radii > figure.eps));
    scores.emplace_back(attack + " at " + figure.threat + (report.is_partial ? ", at most" : ""),
                        score_of(report.samples.robust_at(figure.eps)));
  }
  if (report.distances)
    scores.emplace_back(attack + " median " + report.robust.front().norm(),
                        Scoreboard::Score{report.distances->median});
  return scores;
}

void add_once(std::vector<std::string>& list, const std::string& entry) {
  if (std::ranges::count(list, entry) == 0) list.push_back(entry);
}

void add_scores(Scoreboard& board, const eval::Report& report, const Scores& scores) {
  const auto conditions = conditions_of(report);
  const auto fits = [&](const Scoreboard::Row& row) {
    return row.of.model.name() == report.of.model.name() && !row.of.behaves_unlike(report.of) &&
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
  if (row == board.rows.end()) {
    row = board.rows.insert(row, {report.of});
    row->of.surrogate.reset();  // a row has a column for each
  }
  row->conditions.insert(conditions.begin(), conditions.end());
  row->scores.insert(scores.begin(), scores.end());
  for (const auto& item : scores) add_once(board.columns, item.first);
  for (const auto& warning : report.warnings)
    add_once(board.warnings, report.of.model.name() + ": " + warning);
}

void add_report(Scoreboard& board, const eval::Report& report) {
  if (report.parts.empty()) return add_scores(board, report, scores_of(report));
  std::vector<std::string> attacks;
  std::vector<std::string> threats;
  for (const auto& part : report.parts) {
    add_report(board, part);
    add_once(attacks, attack_label(part.of));
    threats.push_back(part.robust.back().threat);
  }
  if (!report.union_of_norms) return;
  add_scores(board, report.parts.front(),
             {{join(attacks, " and ") + " at the union of " + join(threats) +
                   (report.is_partial ? ", at most" : ""),
               score_of(report.samples.robust())}});
}

}  // namespace

Conditions conditions_of(const eval::Report& report) {
  const auto& [model, data] = std::tie(report.of.model, report.of.data);
  const auto or_none = [](const std::string& text) { return text.empty() ? "none" : text; };
  std::vector<std::string> options;
  for (const auto& [name, text] : texts_of(model.options))
    options.push_back(c10::str(name, " = ", text));
  Conditions all{{"model's hash", model.sha256.substr(0, kShownDigits)},
                 {"model's arch", model.arch},
                 {"model's mean", Value::list_of(model.normalisation.mean).toml()},
                 {"model's std", Value::list_of(model.normalisation.std).toml()},
                 {"model's per_image", Value(model.normalisation.per_image).text()},
                 {"model's pick", or_none(model.pick)},
                 {"model's options", or_none(join(options))},
                 {"resize", model.resize ? shape_text(*model.resize) : "none"},
                 {"draws", std::to_string(report.of.draws)}};
  const auto& smoothing = report.of.settings.smoothing;
  for (const auto& [name, value] : smoothing ? smoothing->values() : Options{{"sigma", "none"}})
    if (name != "draws") all["smoothing's " + name] = value.text();
  const auto images = data.sha256.substr(0, kShownDigits);
  if (report.corruptions) {
    all["corrupted images"] = c10::str(report.corruptions->samples_in_cell, " in a cell, ", images);
    return all;
  }
  // A suite runs other attacks on a model that is randomised or gives no gradient.
  std::vector<std::string> stages;
  for (const auto& attack : report.robust.back().attacks) stages.push_back(attack.name);
  all.insert({{"data", data.name},
              {"split", data.split},
              {"samples", std::to_string(data.samples)},
              {"preprocessing", or_none(data.preprocessing)},
              {"hash of images", images},
              {"seed", std::to_string(report.of.settings.seed)},
              {"precision", eval::name_of(report.of.settings.precision)},
              {report.of.settings.names + " ran", join(stages, "+")}});
  return all;
}

std::vector<std::string> attack_qualifiers(const eval::Identity& identity) {
  std::vector<std::string> given;
  if (std::ranges::count(split(identity.settings.names), eval::kTriage) > 0)
    given.emplace_back("not standard AutoAttack");
  for (const auto& [name, text] : texts_of(identity.settings.options))
    given.push_back(c10::str(name, " ", text));
  return given;
}

std::string attack_label(const eval::Identity& identity) {
  const auto given = attack_qualifiers(identity);
  return identity.settings.names + (given.empty() ? "" : " (" + join(given) + ")") +
         (identity.surrogate ? " from " + identity.surrogate->name() : "");
}

Scoreboard Scoreboard::of(std::span<const eval::Report> reports, bool allows_partial) {
  if (reports.empty()) refuse("a table needs at least one evaluation");
  Scoreboard board;
  for (const auto& report : reports) {
    if (!allows_partial) report.check_whole();
    add_report(board, report);
  }
  std::set<std::string> differing;
  for (const Row& row : board.rows) {
    // A certificate means nothing without them.
    if (row.of.settings.smoothing) differing.insert({"smoothing's alpha", "smoothing's sigma"});
    for (const Row& other : board.rows) {
      const bool is_related = row.of.model.sha256 == other.of.model.sha256 ||
                              row.of.model.name() == other.of.model.name();
      for (const auto& [key, value] : row.conditions) {
        if (!other.conditions.contains(key) || other.conditions.at(key) == value) continue;
        if (!describes_model(key) || is_related) differing.insert(key);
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
  if (!ours.defined() || !theirs.defined() || ours.numel() != theirs.numel() ||
      row.of.data.sha256 != first.of.data.sha256)
    return {};
  const auto gained = (ours & ~theirs).sum().item<int64_t>();
  const auto lost = (theirs & ~ours).sum().item<int64_t>();
  return PairedTest{static_cast<double>(gained - lost) / static_cast<double>(ours.numel()),
                    mcnemar_p(gained, lost)};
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

}  // namespace temper::report
