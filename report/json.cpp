#include <temper/report/json.h>

#include <c10/util/overloaded.h>
#include <fmt/format.h>

namespace temper::report {
namespace {

Json json_of(const Value& value) {
  return std::visit(c10::overloaded([](const auto& plain) { return Json(plain); },
                                    [](const Value::List& items) {
                                      auto list = Json::array();
                                      for (const Value& item : items) list.push_back(json_of(item));
                                      return list;
                                    }),
                    value.content);
}

Json json_of(const Options& options) {
  Json object;
  for (const auto& [name, value] : options) object[name] = json_of(value);
  return object;
}

Json json_of(const std::optional<int64_t>& count) { return count ? Json(*count) : Json(); }

Json json_of(const eval::Figure& figure) {
  return {{"correct", figure.correct},
          {"accuracy", figure.accuracy()},
          {"interval", figure.interval()}};
}

Json json_of(const eval::Identity::Model& model) {
  Json json{{"path", model.path},
            {"arch", model.arch},
            {"mean", model.normalisation.mean},
            {"std", model.normalisation.std},
            {"sha256", model.sha256}};
  if (!model.label.empty()) json["name"] = model.label;
  if (model.normalisation.per_image) json["per_image"] = true;
  if (!model.options.empty()) json["options"] = texts_of(model.options);
  if (!model.pick.empty()) json["pick"] = model.pick;
  if (!model.zoo.empty()) json["zoo"] = model.zoo;
  if (model.resize) json["resize"] = *model.resize;
  if (!model.logits.empty()) json["logits"] = model.logits;
  if (!model.gradient.empty()) json["gradient"] = model.gradient;
  return json;
}

/// What report.json and evaluation.json have in common.
Json subject_of(const eval::Identity& identity) {
  const auto& [data, settings] = std::tie(identity.data, identity.settings);
  Json json{
      {"model", json_of(identity.model)},
      {"data",
       {{"path", data.path},
        {"name", data.name},
        {"split", data.split},
        {"samples", data.samples},
        {"sha256", data.sha256}}},
      {"settings", {{"norm", settings.norm}, {"eps", settings.radii}, {"attack", settings.names}}}};
  if (!data.preprocessing.empty()) json["data"]["preprocessing"] = data.preprocessing;
  auto options = settings.options;
  for (const char* key : {"steps", "step_size", "restarts"}) {
    const auto own = options.extract(key);
    json["settings"][key] = own ? json_of(own.mapped()) : Json();
  }
  json["settings"].update({{"seed", settings.seed},
                           {"options", options.empty() ? Json() : Json(texts_of(options))},
                           {"precision", name_of(settings.precision)},
                           {"transfer", identity.surrogate.has_value()}});
  if (settings.smoothing) json["settings"]["smoothing"] = json_of(settings.smoothing->values());
  if (identity.surrogate) json["transfer_from"] = json_of(*identity.surrogate);
  return json;
}

/// `left` samples were robust before its attacks.
Json json_of(const eval::RobustFigure& figure, int64_t left) {
  Json point{{"eps", figure.eps}, {"threat", figure.threat}};
  point.update(json_of(static_cast<const eval::Figure&>(figure)));
  if (figure.certified) point["certified"] = json_of(*figure.certified);
  for (const auto& attack : figure.attacks) {
    Json entry{{"name", attack.name}, {"options", json_of(attack.options)}};
    entry.update(attack.left ? json_of(*attack.left) : Json{{"nearest", attack.nearest}});
    if (attack.left)
      entry["successes"] = std::exchange(left, attack.left->correct) - attack.left->correct;
    entry.update({{"attacked", json_of(attack.attacked)}, {"passes", json_of(attack.passes)}});
    point["attacks"].push_back(entry);
  }
  if (const auto& triage = figure.triage) {
    point["triage"] = {{"near_misses", triage->near_misses},
                       {"audited", triage->audited},
                       {"audit_successes", triage->audit_successes},
                       {"fallback", triage->fallback.empty() ? Json() : Json(triage->fallback)}};
  }
  return point;
}

Json attack_figures(const eval::Report& report) {
  Json json{{"standard", report.is_standard},
            {"partial", report.is_partial},
            {"passes", json_of(report.passes)},
            {"distance",
             report.distances
                 ? "in samples.csv, the least that was found"
                 : "in samples.csv, that of the adversarial example found, and not the least one"},
            {"stalled_samples", report.bad_gradients},
            {"clean", json_of(report.clean)}};
  for (int64_t left = report.clean.correct; const auto& figure : report.robust)
    json["curve"].push_back(json_of(figure, std::exchange(left, figure.correct)));
  for (const auto& [label, name, clean, robust] : report.classes)
    json["classes"].push_back({{"label", label},
                               {"name", name},
                               {"samples", clean.samples},
                               {"clean", json_of(clean)},
                               {"robust", json_of(robust)}});
  if (const auto& certification = report.certification) {
    json["certified_accuracy"] = report.certified_accuracy();
    json["certification"] = {{"statement", what_is_certified(report.of.settings.smoothing.value())},
                             {"abstentions", certification->abstentions},
                             {"mean_draws", certification->mean_draws}};
  }
  // JSON writes null for infinity.
  if (const auto& distances = report.distances) {
    json["distances"] = {
        {"norm", report.robust.front().norm()},
        {"median", distances->median},
        {"median_counts", what_the_median_counts(*distances, report.clean.samples)},
        {"median_of_correct", distances->median_of_correct},
        {"wrong_already", distances->wrong_already},
        {"unbroken", distances->unbroken}};
  }
  return json;
}

Json json_of(const eval::CorruptionFigures& figures) {
  const auto row = [](const eval::CorruptionFigures::Row& of) {
    return Json{{"name", of.name}, {"accuracy", of.accuracy}, {"by_severity", of.by_severity}};
  };
  Json json{{"samples_in_cell", figures.samples_in_cell}, {"mean", row(figures.mean)}};
  json["mean"]["interval"] = figures.interval;
  for (const auto& each : figures.rows) json["corruptions"].push_back(row(each));
  return json;
}

Json json_of(const eval::PublishedFigures& published) {
  Json json{{"name", published.name}, {"clean_accuracy", published.clean_accuracy}};
  if (!published.samples.empty()) json["samples"] = published.samples;
  if (published.robust_accuracy)
    json.update({{"threat", published.threat}, {"robust_accuracy", *published.robust_accuracy}});
  return json;
}

Json of_parts(const eval::Report& report) {
  Json json{{"format", kReportFormat}};
  for (const auto& part : report.parts) {
    json["parts"].push_back(part.name);
    json["accuracies"][part.name] = part.robust_accuracy();
    json["attacks"][part.name] = part.attack;
  }
  if (report.union_of_norms) {
    const auto subject = subject_of(report.of);
    json.update({{"samples", report.clean.samples},
                 {"clean_accuracy", report.clean_accuracy()},
                 {"clean", json_of(report.clean)},
                 {"model", subject["model"]},
                 {"data", subject["data"]},
                 {"union", json_of(*report.union_of_norms)},
                 {"robust_accuracy", report.robust_accuracy()}});
  }
  json.update({{"partial", report.is_partial},
               {"passes", json_of(report.passes)},
               {"warnings", report.warnings}});
  return json;
}

}  // namespace

Json as_json(const eval::Report& report) {
  if (!report.parts.empty()) return of_parts(report);
  Json json{
      {"format", kReportFormat},
      {"samples", report.of.data.samples},
      {"clean_accuracy", report.clean_accuracy()},
      {"robust_accuracy", report.robust_accuracy()},
      {"attack", report.attack},
      {"draws", report.of.draws},
      {"precision",
       {{"search", report.search_precision}, {"confirmation", report.confirmation_precision}}},
      {"warnings", report.warnings}};
  json.update(report.corruptions ? json_of(*report.corruptions) : attack_figures(report));
  json.update(subject_of(report.of));
  const auto& [read, run] = std::tie(report.read, report.execution);
  json["read"] = {{"files", read.files},
                  {"count", read.count},
                  {"shape", read.shape},
                  {"range", read.range},
                  {"classes", read.classes}};
  if (!read.indices.empty()) json["read"]["indices"] = read.indices;
  if (report.published) json["published"] = json_of(*report.published);
  json["run"] = {{"version", run.version},   {"device", run.device_type},
                 {"devices", Json::array()}, {"ranks", run.ranks},
                 {"threads", run.threads},   {"batch_size", run.batch_size},
                 {"seconds", run.seconds}};
  for (const auto& rank : run.devices) json["run"]["devices"].push_back(as_json(rank));
  if (const auto& files = report.misclassified_files)
    json["png"] = {{"saved", files->samples}, {"misclassified", files->correct}};
  return json;
}

Json as_json(const eval::Identity& identity) {
  Json json{{"format", kReportFormat}};
  json.update(subject_of(identity));
  json.update({{"saves images", identity.saves_images},
               {"draws", identity.draws},
               {"stages", Json::array()}});
  for (const auto& [name, options, build] : identity.stages)
    json["stages"].push_back({{"name", name}, {"options", json_of(options)}});
  return json;
}

Json as_json(const eval::RankRecord& rank) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"device", rank.device},
          {"card", or_null(rank.card)},
          {"level", or_null(rank.level)},
          {"fallbacks", rank.fallbacks}};
}

std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string what_is_certified(const eval::Smoothing& smoothing) {
  return fmt::format(
      "These figures are not the base model's, but the smoothed classifier's, which gives the "
      "class that the model most often gives under Gaussian noise of sigma {}. Each certificate is "
      "wrong with a chance of {} at most, assuming real arithmetic. The true robust accuracy lies "
      "between the certified one and that under attack.",
      smoothing.sigma, smoothing.alpha);
}

std::string what_the_median_counts(const eval::Distances& distances, int64_t samples) {
  return c10::str("all ", samples, " samples: 0 for the ", distances.wrong_already,
                  " that were wrong already, and infinity for the ", distances.unbroken,
                  " without an adversarial example");
}

}  // namespace temper::report
