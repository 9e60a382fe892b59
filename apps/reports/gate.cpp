#include <temper/apps/reports/gate.h>

#include <fmt/format.h>

namespace temper::apps {
namespace {

/// A standard search is one setting, whichever device it ran on.
io::OrderedJson on_any_device(io::OrderedJson settings) {
  if (settings.contains("precision") && eval::is_standard_precision(settings["precision"]))
    settings["precision"] = "fp32";
  return settings;
}

}  // namespace

void Gate::check_comparable(const io::OrderedJson& description) const {
  if (baseline.is_null()) return;
  const auto curve = baseline.value("curve", io::OrderedJson());
  const auto has_number = [](const io::OrderedJson& object, const char* key) {
    return object.contains(key) && object[key].is_number();
  };
  if (!has_number(baseline, "clean_accuracy") || !curve.is_array() ||
      !std::ranges::all_of(
          curve, [&](const io::OrderedJson& point) { return has_number(point, "accuracy"); })) {
    refuse("--baseline is not a report.json of eval-robust");
  }
  const io::OrderedJson wanted{
      {"data",
       {{"samples", description["data"]["samples"]}, {"sha256", description["data"]["sha256"]}}},
      {"settings", on_any_device(description["settings"])}};
  const auto data = baseline.value("data", io::OrderedJson());
  const auto of_data = [&](const char* key) {
    return data.contains(key) ? data[key] : io::OrderedJson();
  };
  const io::OrderedJson found{
      {"data", {{"samples", of_data("samples")}, {"sha256", of_data("sha256")}}},
      {"settings",
       on_any_device(eval::current_settings(baseline.value("settings", io::OrderedJson())))}};
  if (const auto difference = eval::first_difference(wanted, found); !difference.empty()) {
    refuse("the baseline is not comparable: ", difference, " there");
  }
}

std::vector<std::string> Gate::misses(const io::OrderedJson& report) const {
  std::vector<std::string> lines;
  const auto demand = [&](const std::string& name, double value, double lowest,
                          const std::string& why) {
    constexpr double kRounding = 1e-12;
    if (value < lowest - kRounding)
      lines.push_back(fmt::format("{} is {:.2f}%, {}", name, 100 * value, why));
  };
  const auto at_least = [&](const char* name, const char* key,
                            const std::optional<double>& lowest) {
    if (lowest)
      demand(name, report[key], *lowest,
             fmt::format("below the minimum of {:.2f}%", 100 * *lowest));
  };
  at_least("clean accuracy", "clean_accuracy", min_clean);
  at_least("robust accuracy", "robust_accuracy", min_robust);
  if (baseline.is_null()) return lines;
  if (const auto draws = baseline.value("draws", io::OrderedJson(1)); draws != report["draws"])
    refuse("the baseline is not comparable: its verdicts are of ", draws.dump(),
           " draws; give that as --draws");

  const auto near = [&](const std::string& name, double value, double before) {
    demand(name, value, before - max_drop,
           fmt::format("more than {:.2f} points below the baseline's {:.2f}%", 100 * max_drop,
                       100 * before));
  };
  near("clean accuracy", report["clean_accuracy"], baseline["clean_accuracy"]);
  for (size_t i = 0; i < report["curve"].size(); ++i) {
    const auto& point = report["curve"][i];
    near("robust accuracy at " + point["threat"].get<std::string>(), point["accuracy"],
         baseline["curve"].at(i)["accuracy"]);
  }
  return lines;
}

}  // namespace temper::apps
