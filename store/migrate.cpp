#include <temper/data/transforms/preprocessing.h>
#include <temper/io/weights.h>
#include <temper/store/migrate.h>

namespace temper::store {
namespace {

using report::Json;

/// The name that a Python dataset had.
constexpr const char* kPythonDataset = "python-dataset";

void add_if_missing(Json& object, const char* key, const Json& value) {
  if (!object.contains(key)) object[key] = value;
}

void migrate_settings(Json& settings) {
  if (settings.at("precision") == "auto") settings["precision"] = "fp32";
  add_if_missing(settings, "options", nullptr);
  // This key did not move PGD's step size, as the flag did.
  auto& options = settings["options"];
  if (settings.at("attack") == "pgd" && options.contains("steps") &&
      !options.contains("step_size") && settings.at("step_size").is_null())
    options["step_size"] = "eps / 4";
}

}  // namespace

void migrate_evaluation(Json& stored) {
  if (!stored.contains("settings")) return;
  migrate_settings(stored["settings"]);
  if (stored.at("data").at("name") == kPythonDataset)
    stored["data"].update({{"name", kGiven}, {"path", ""}});
  for (const char* role : {"model", "transfer_from"}) {
    if (!stored.contains(role) || stored[role].at("arch") != io::kPythonArch) continue;
    if (stored[role].value(Json::json_pointer("/options/code"), "").empty()) {
      stored[role]["arch"] = kGiven;
      stored[role].erase("options");
    }
  }
  add_if_missing(stored, "draws", 1);

  const Json attacks = stored.value("attacks", Json::object());
  for (const auto& [place_and_name, options] : attacks.items())
    stored["stages"].push_back({{"name", split(place_and_name).at(1)}, {"options", options}});
  if (!stored.contains("run")) return;
  const std::string precision = stored["settings"]["precision"];
  add_if_missing(stored, "precision",
                 {{"search", precision}, {"confirmation", precision == "fp64" ? "fp64" : "fp32"}});
  add_if_missing(stored, "read",
                 {{"files", Json::array()},
                  {"count", 0},
                  {"shape", Json::array()},
                  {"range", {0, 0}},
                  {"classes", Json::array()}});
  add_if_missing(stored["run"], "devices", Json::array());
}

void migrate_progress(io::Tensors& stored, const at::Tensor& passes) {
  stored.try_emplace("passes", at::full_like(passes, NAN));
}

std::optional<eval::SampleFigures> samples_of_format_1(const io::Path& folder) {
  const auto file = folder / "samples.csv";
  if (!exists(file)) return std::nullopt;
  std::vector<std::string> heading;
  std::vector<double> numbers;
  for (const auto& cells : csv_rows(io::read_file(file))) {
    if (heading.empty()) {
      heading = cells;
      continue;
    }
    for (const auto& [name, if_empty] : {std::pair{"index", "?"},
                                         {"label", "?"},
                                         {"clean_prediction", "?"},
                                         {"eps", "inf"},
                                         {"distance", "nan"}}) {
      const size_t column = std::ranges::find(heading, name) - heading.begin();
      const std::string text = column >= cells.size()  ? "?"
                               : cells[column].empty() ? if_empty
                                                       : cells[column];
      const auto value = text == "inf" ? HUGE_VAL : text == "nan" ? NAN : parse_number(text);
      if (!value)
        refuse(file.string(), ": sample ", numbers.size() / 5, " has no number as its ", name);
      numbers.push_back(*value);
    }
  }
  const auto column =
      at::tensor(numbers, at::kDouble).view({std::ssize(numbers) / 5, 5}).t().contiguous().unbind();
  if (!column[0].equal(at::arange(column[0].numel(), at::kDouble)))
    refuse(file.string(), " is not in the order in which it was written");
  return eval::SampleFigures{column[1].to(at::kLong), column[2].to(at::kLong), column[3],
                             column[4]};
}

bool is_recipe_of_format_1(std::string_view text, bool is_from_state) {
  return text.starts_with("# Written by train-robust, with") ||
         (is_from_state && !text.starts_with('#'));
}

void migrate_recipe(Options& keys) {
  const auto text_of = [texts = texts_of(keys)](const char* key) {
    return texts.contains(key) ? texts.at(key) : "";
  };
  keys.try_emplace("autotune", false);
  if (text_of("data.name") == kPythonDataset) keys["data.name"] = kGiven;
  if (keys.contains("data.name") && keys["data.name"] == kGiven) keys["data.path"] = "";
  if (text_of("model.arch") == io::kPythonArch && text_of("model.code").empty()) {
    keys["model.arch"] = kGiven;
    keys.erase("model.code");
  }
  if (!data::is_of_image_files(text_of("data.name"))) return;
  keys.try_emplace("data.bits", 16);
  // Runs without this key have decoded all images at once, with OpenCV.
  if (keys.try_emplace("data.stream", false).second) keys["data.pillow_cmyk"] = false;
  const auto filter = text_of("data.interpolation");
  if (!text_of("data.resize").empty() && text_of("data.center_crop").empty() &&
      (filter.empty() || filter == "auto")) {
    keys["data.resize_to_fill"] = keys["data.resize"];
    keys.erase("data.resize");
  }
}

void migrate_state(io::Safetensors& content) {
  io::Tensors renamed;
  for (const auto& [key, tensor] : content.tensors) {
    // A parameter's key follows the name of the part, and in an optimizer that of its state.
    const auto words = split(key, '/');
    const auto& part = words.front();
    const bool names_weights = part == "model" || part == "best";
    const ptrdiff_t kept = part == "optimizer" ? 2 : 1;
    if (part == "defense" || part == "terms" || std::ssize(words) <= kept) {
      renamed[key] = tensor;
      continue;
    }
    std::vector own(words.begin() + kept, words.end());
    if (!names_weights && own.size() > 1 && own.front() == "normaliser") own.front() += '_';
    renamed[join({words.begin(), words.begin() + kept}, "/") + "/" + join(own, ".")] = tensor;
  }
  content.tensors = renamed;

  auto history = Json::parse(content.metadata["history"]);
  add_if_missing(history, "test_data", "");
  for (auto& epoch : history.at("epochs")) {
    add_if_missing(epoch, "ended", 0.0);
    add_if_missing(epoch, "terms", Json::object());
  }
  content.metadata["history"] = history.dump();
}

io::Path events_of_format_1(const io::Path& folder) {
  const auto file = folder / "events.out.tfevents.0.temper";
  return exists(file) ? file : io::Path();
}

}  // namespace temper::store
