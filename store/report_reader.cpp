#include <temper/io/weights.h>
#include <temper/store/migrate.h>
#include <temper/store/report_reader.h>

namespace temper::store {
namespace {

using report::Json;

Value value_in(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (!json.is_array()) return json.get<std::string>();
  Value::List items;
  for (const auto& item : json) items.push_back(value_in(item));
  return items;
}

Options options_in(const Json& object) {
  Options options;
  for (const auto& [name, value] : object.items()) {
    if (!value.is_null()) options[name] = value_in(value);
  }
  return options;
}

eval::Identity::Model model_in(const Json& json) {
  eval::Identity::Model model{
      json.value("path", ""),
      json.at("arch"),
      {json.at("mean").get<std::vector<double>>(), json.at("std").get<std::vector<double>>(),
       json.value("per_image", false)},
      json.at("sha256"),
      options_in(json.value("options", Json())),
      json.value("pick", ""),
      json.value("zoo", "")};
  if (json.contains("resize")) model.resize = json["resize"].get<std::array<int64_t, 2>>();
  model.label = json.value("name", "");
  model.logits = json.value("logits", std::vector<double>());
  model.gradient = json.value("gradient", std::vector<double>());
  return model;
}

std::optional<int64_t> count_in(const Json& object, const char* key) {
  const auto count = object.value(key, Json());
  return count.is_null() ? std::nullopt : std::optional(count.get<int64_t>());
}

eval::RobustFigure robust_in(const Json& point, int64_t samples) {
  eval::RobustFigure figure{{point.at("correct"), samples}, point.at("eps"), point.at("threat")};
  if (point.contains("certified"))
    figure.certified = eval::Figure{point["certified"].at("correct"), samples};
  if (const auto triage = point.value("triage", Json()); !triage.is_null()) {
    figure.triage = {triage.at("near_misses"), triage.at("audited"), triage.at("audit_successes"),
                     triage.at("fallback").is_null() ? "" : triage["fallback"].get<std::string>()};
  }
  for (const auto& attack : point.at("attacks")) {
    figure.attacks.push_back({{attack.at("name"), options_in(attack.at("options"))},
                              {},
                              attack.value("nearest", int64_t{0}),
                              count_in(attack, "passes"),
                              count_in(attack, "attacked")});
    if (attack.contains("correct"))
      figure.attacks.back().left = eval::Figure{attack["correct"], samples};
  }
  return figure;
}

void read_attack_figures(const Json& json, eval::Report& report) {
  const int64_t samples = json.at("samples");
  report.is_standard = json.at("standard");
  report.is_partial = json.value("partial", false);
  report.passes = count_in(json, "passes");
  report.bad_gradients = json.at("stalled_samples");
  report.clean = {json.at("clean").at("correct"), samples};
  for (const auto& point : json.at("curve")) report.robust.push_back(robust_in(point, samples));
  TORCH_CHECK(!report.robust.empty() && report.robust.size() == report.of.settings.radii.size(),
              "its curve is not whole");
  for (const auto& each : json.at("classes")) {
    report.classes.push_back({each.at("label"),
                              each.at("name"),
                              {each.at("clean").at("correct"), each.at("samples")},
                              {each.at("robust").at("correct"), each.at("samples")}});
  }
  if (report.of.settings.smoothing) {
    const auto& certification = json.at("certification");
    report.certification = {certification.at("abstentions"), certification.at("mean_draws")};
  }
  if (!json.contains("distances")) return;
  const auto& distances = json["distances"];
  const auto median = [&](const char* key) {
    return distances.at(key).is_null() ? HUGE_VAL : distances[key].get<double>();
  };
  report.distances = {median("median"), median("median_of_correct"), distances.at("wrong_already"),
                      distances.at("unbroken")};
}

eval::CorruptionFigures corruptions_in(const Json& json) {
  const auto row = [](const Json& of) {
    return eval::CorruptionFigures::Row{of.at("name"), of.at("accuracy"),
                                        of.at("by_severity").get<std::vector<double>>()};
  };
  eval::CorruptionFigures figures{{},
                                  row(json.at("mean")),
                                  json["mean"].at("interval").get<std::array<double, 2>>(),
                                  json.at("samples_in_cell")};
  std::ranges::transform(json.at("corruptions"), std::back_inserter(figures.rows), row);
  return figures;
}

eval::Report report_in(const Json& json) {
  using Texts = std::vector<std::string>;
  eval::Report report{identity_in(json),
                      json.at("attack"),
                      false,
                      json.at("precision").at("search"),
                      json["precision"].at("confirmation"),
                      json.at("warnings").get<Texts>()};
  if (json.contains("corruptions")) {
    report.corruptions = corruptions_in(json);
  } else {
    read_attack_figures(json, report);
  }
  if (json.contains("published")) {
    const auto& own = json["published"];
    auto& published = report.published.emplace(
        eval::PublishedFigures{own.at("name"), own.at("clean_accuracy"), own.value("samples", ""),
                               own.value("threat", "")});
    if (own.contains("robust_accuracy"))
      published.robust_accuracy = own["robust_accuracy"].get<double>();
  }
  if (json.contains("png"))
    report.misclassified_files =
        eval::Figure{json["png"].at("misclassified"), json["png"].at("saved")};
  const auto& [read, run] = std::tie(json.at("read"), json.at("run"));
  report.read = {read.at("files").get<Texts>(),
                 read.at("count"),
                 read.at("shape").get<std::vector<int64_t>>(),
                 read.at("range").get<std::array<int64_t, 2>>(),
                 read.at("classes").get<Texts>(),
                 read.value("indices", std::vector<int64_t>())};
  report.execution = {run.at("version"), run.at("device"),  {},
                      run.at("ranks"),   run.at("threads"), run.at("batch_size"),
                      run.at("seconds")};
  std::ranges::transform(run.at("devices"), std::back_inserter(report.execution.devices), rank_in);
  return report;
}

std::optional<eval::SampleFigures> samples_in(const io::Path& folder) {
  const auto file = folder / "samples.safetensors";
  if (!exists(file)) return samples_of_format_1(folder);
  const auto stored = io::read_safetensors(file);
  io::check_format(stored, report::kReportFormat, file);
  const auto column = [&](const char* name, at::ScalarType type) {
    return stored.tensors.at(name).to(type).flatten();
  };
  const auto if_stored = [&](const char* name, at::ScalarType type) {
    return stored.tensors.contains(name) ? column(name, type) : at::Tensor();
  };
  return eval::SampleFigures{column("labels", at::kLong),
                             column("clean_predictions", at::kLong),
                             column("fails_at", at::kDouble),
                             column("distances", at::kDouble),
                             if_stored("certified_radii", at::kDouble),
                             if_stored("closeness", at::kDouble),
                             if_stored("unfinished", at::kBool)};
}

/// A file may have been replaced, or saved again by a spreadsheet.
void check_samples(const eval::Report& report) {
  const auto& samples = report.samples;
  bool agrees = std::ranges::all_of(
      std::array{samples.labels, samples.clean_predictions, samples.fails_at, samples.distances},
      [&](const at::Tensor& column) { return column.numel() == report.of.data.samples; });
  agrees = agrees && (report.corruptions || eval::Figure::of(samples.correct()) == report.clean);
  const auto& radii = samples.certified_radii;
  for (const auto& figure : report.robust) {
    agrees = agrees && eval::Figure::of(samples.robust_at(figure.eps)) == figure &&
             (!figure.certified ||
              (radii.defined() && eval::Figure::of(radii > figure.eps) == figure.certified));
  }
  if (!agrees)
    refuse("the samples in ", report.folder.string(),
           " do not give the figures of report.json; the same command with --resume writes them "
           "again");
}

eval::Report read_parts(const io::Path& folder, const Json& json) {
  std::vector<eval::Report> parts;
  for (const std::string name : json["parts"]) {
    if (name.empty() || name.find('/') != std::string::npos || name == "." || name == "..")
      refuse(folder.string(), ": '", name, "' is not the name of a part");
    parts.push_back(read_report(folder / name));
    parts.back().name = name;
    TORCH_CHECK(!parts.back().robust.empty() && parts.back().samples.labels.defined(), "the part ",
                name, " is not whole");
  }
  return combined(std::move(parts), json.contains("union"));
}

}  // namespace

eval::Identity identity_in(const Json& json) {
  const auto& [data, settings] = std::tie(json.at("data"), json.at("settings"));
  eval::Identity identity{
      model_in(json.at("model")),
      {},
      {data.value("path", ""), data.at("name"), data.at("split"), data.at("samples"),
       data.at("sha256"), data.value("preprocessing", "")},
      {settings.at("norm"), settings.at("eps").get<std::vector<double>>(), settings.at("attack"),
       options_in(settings.at("options")), settings.at("seed")},
      json.at("draws"),
      {},
      json.value("saves images", false)};
  if (json.contains("transfer_from")) identity.surrogate = model_in(json["transfer_from"]);
  for (const char* key : {"steps", "step_size", "restarts"}) {
    if (!settings.at(key).is_null()) identity.settings.options[key] = value_in(settings[key]);
  }
  Fields precision;
  precision("precision", identity.settings.precision, eval::kPrecisionNames, "")
      .assign(value_in(settings.at("precision")), "precision");
  if (settings.contains("smoothing")) {
    Fields fields;
    identity.settings.smoothing.emplace().visit(fields);
    fields.assign(options_in(settings["smoothing"]), "smoothing");
  }
  for (const auto& stage : json.value("stages", Json::array()))
    identity.stages.push_back({stage.at("name"), options_in(stage.at("options"))});
  return identity;
}

eval::RankRecord rank_in(const Json& json) {
  const auto text = [&](const char* key) {
    return json.at(key).is_null() ? "" : json[key].get<std::string>();
  };
  return {text("device"), text("card"), text("level"),
          json.at("fallbacks").get<std::vector<std::string>>()};
}

Json read_evaluation_json(const io::Path& file) try {
  const auto text = io::read_file(file);
  io::check_json_limits(text, file.string());
  auto json = Json::parse(text);
  const int format = json.value("format", 1);
  if (format > report::kReportFormat)
    refuse(file.string(), " is of a later release; upgrade Temper");
  if (format == 1) migrate_evaluation(json);
  return json;
} catch (const Json::exception& error) {
  refuse(file.string(), " is not a JSON file that eval-robust wrote: ", error.what());
}

eval::Report read_report(const io::Path& place) try {
  if (!exists(place)) refuse(place.string(), ": no such file or folder");
  auto folder = is_directory(place) ? place : place.has_parent_path() ? place.parent_path() : ".";
  if (is_directory(place) && exists(folder / "recipe.toml") && is_directory(folder / "evaluation"))
    folder /= "evaluation";
  const auto file = is_directory(place) ? folder / "report.json" : place;
  if (!exists(file))
    refuse(place.string(), exists(folder / "evaluation.json")
                               ? " is not finished; go on with --resume"
                               : " is not an evaluation's folder");
  const auto json = read_evaluation_json(file);
  auto report = json.contains("parts") ? read_parts(folder, json) : report_in(json);
  report.folder = folder;
  if (!report.parts.empty() || file.filename() != "report.json") return report;
  if (const auto samples = samples_in(folder)) {
    report.samples = *samples;
    check_samples(report);
  }
  return report;
} catch (const InputError&) {
  throw;
} catch (const std::exception& error) {
  refuse(place.string(), " is not a report that eval-robust wrote: ", first_line_of(error));
}

}  // namespace temper::store
