#include <temper/apps/config/recipe_reader.h>
#include <temper/apps/reports/comparison.h>
#include <temper/apps/runs/run_folder.h>
#include <temper/attacks/pgd.h>
#include <temper/core/notice.h>
#include <temper/eval/summary.h>
#include <temper/io/digest.h>
#include <temper/train/alarms.h>

#include <fmt/format.h>

namespace temper::apps {
namespace {

/// Keys that do not make another recipe.
const std::vector<std::string> kIncidental{
    "seed",       "output",    "device",       "autotune",    "plugins",     "data.path",
    "data.extra", "data.list", "data.workers", "evaluation.", "checkpoint.", "distributed."};

struct FinishedRun {
  std::string path;
  Recipe recipe;
  History history;
  std::string training_data;
  /// The report in its folder, or null.
  io::OrderedJson final_report = {};

  static FinishedRun read(const RunFolder& folder) {
    const auto path = folder.root.string();
    if (!exists(folder.recipe())) refuse(path, " is not a run folder");
    if (!exists(folder.state()))
      refuse(path, " is not finished: it has no state; train it with --resume");
    const auto state = folder.parse_state(io::read_file(folder.state()));
    FinishedRun run{path, parse_resolved_recipe(io::read_file(folder.recipe()), folder.recipe()),
                    state.history, state.data_fingerprint};
    if (state.steps > 0 || !training_is_over(run.history, run.recipe))
      refuse(path, " is not finished: it has ", run.history.epochs.size(), " of ",
             run.recipe.schedule.epochs, " epochs; go on with --resume");
    if (run.history.best_test.empty())
      refuse(path, " has no test figures; go on with --resume if it has a test set");

    if (const auto report = folder.evaluation() / "report.json"; exists(report)) {
      run.final_report = eval::read_json(report);
      if (run.final_report.value("/model/sha256"_json_pointer, "") !=
          io::sha256({io::read_file(folder.best())}))
        refuse(report.string(), " is of other weights than the run's best; evaluate it again");
    } else if (exists(folder.evaluation()) || !run.recipe.evaluation.final_attack.empty()) {
      refuse(path, " is not finished: its evaluation has no report; go on with --resume");
    }
    return run;
  }

  /// What has to be the same for figures to stand in one column.
  io::OrderedJson conditions() const {
    const auto& pgd = recipe.evaluation;
    io::OrderedJson all{
        {"the dataset", recipe.data.name},
        {"the threat", recipe.threat().text()},
        {"the number of test images", history.best_test.front().samples},
        {"evaluation.attack", plain_name(pgd.attack)},
        {"evaluation.steps", pgd.steps},
        {"evaluation.step_size",
         pgd.step_size.value_or(attacks::evaluation_step_size(recipe.threat(), pgd.steps))},
        {"the final attack",
         final_report.is_null() ? io::OrderedJson("none") : final_report.at("attack")}};
    if (final_report.is_null()) return all;
    auto& final = all["the final evaluation's"] =
        eval::current_settings(final_report.at("settings"));
    final.erase("seed");
    final["draws"] = final_report.value("draws", 1);
    final["samples"] = final_report.at("samples");
    final["data"] = final_report.at("data").at("sha256");
    return all;
  }

  std::vector<double> accuracies() const {
    const auto& [best, last] = std::tie(history.best_test.front(), history.last_test.front());
    std::vector<double> shares{best.clean_share(), best.robust_share()};
    if (!final_report.is_null()) shares.push_back(final_report.at("robust_accuracy"));
    shares.insert(shares.end(), {last.clean_share(), last.robust_share()});
    return shares;
  }

  /// The final attack's name, with every condition that is not the run's own or the usual one.
  std::string final_column() const {
    const auto& [settings, data] = std::tie(final_report.at("settings"), final_report.at("data"));
    std::string name = settings.at("attack");
    std::vector<std::string> conditions;
    if (const std::string threat = final_report.at("curve").back().at("threat");
        threat != recipe.threat().text())
      conditions.push_back(threat);
    if (data.at("split") != "test")
      conditions.push_back(data.at("split").get<std::string>() + " set");
    if (std::error_code gone;
        data.at("name") != recipe.data.name ||
        !weakly_canonical(io::Path(data.at("path").get<std::string>()), gone)
             .string()
             .starts_with(
                 weakly_canonical(io::Path(recipe.data.path).parent_path(), gone).string()))
      conditions.push_back(data.at("path"));
    if (data.at("samples") != history.best_test.front().samples)
      conditions.push_back(data.at("samples").dump() + " images");
    for (const char* key : {"steps", "step_size", "restarts", "options"}) {
      if (!settings.value(key, io::OrderedJson()).is_null())
        conditions.push_back(c10::str(key, " ", settings[key].dump()));
    }
    if (const auto precision = settings.value("precision", "fp32");
        !eval::is_standard_precision(precision))
      conditions.push_back(precision);
    if (settings.value("transfer", false)) conditions.emplace_back("transferred");
    if (final_report.at("model").contains("resize")) conditions.emplace_back("resized");
    return conditions.empty() ? name : name + " (" + join(conditions) + ")";
  }

  std::string method() const {
    return recipe.defense.name + (recipe.awp.gamma > 0 ? " + awp" : "");
  }
};

std::string difference_in_conditions(const FinishedRun& run, const FinishedRun& other) {
  auto difference = eval::first_difference(run.conditions(), other.conditions());
  // Runs of the first release do not know their test set's.
  const auto& [ours, theirs] =
      std::tie(run.history.test_fingerprint, other.history.test_fingerprint);
  if (difference.empty() && !ours.empty() && !theirs.empty() && ours != theirs)
    difference = "the test images are not those";
  return difference;
}

void check_alike(const FinishedRun& run, const FinishedRun& other) {
  if (const auto difference = difference_in_conditions(run, other); !difference.empty())
    refuse(run.path, " was not evaluated alike: ", difference, " in ", other.path);
}

std::string label_of(const FinishedRun& run, const std::vector<std::vector<FinishedRun>>& groups,
                     const std::vector<std::string>& incidental,
                     const std::vector<std::string>& shown) {
  std::map<std::string, std::string> own;
  for (const auto& [key, value] : settings_of(run.recipe)) {
    if (key != "seed" && std::ranges::count(shown, key) > 0) own[key] = value;
  }
  for (const auto& group : groups) {
    const FinishedRun& other = group.front();
    if (other.method() != run.method() || other.recipe.arch != run.recipe.arch) continue;
    for (const auto& [key, value, theirs] : differences(run.recipe, other.recipe, incidental))
      own[key] = value;
    if (own.empty() && other.training_data != run.training_data)
      own["training data"] = run.training_data;
  }
  auto label = run.method();
  for (const auto& [key, value] : own) label += c10::str(", ", key, " = ", value);
  return label;
}

std::vector<std::vector<FinishedRun>> grouped_by_recipe(const std::vector<io::Path>& folders,
                                                        const std::vector<std::string>& incidental,
                                                        bool are_alike) {
  std::vector<std::vector<FinishedRun>> groups;
  for (const auto& folder : folders) {
    const auto run = FinishedRun::read({folder});
    std::vector<FinishedRun>* same = nullptr;
    for (auto& group : groups) {
      for (const auto& other : group) {
        if (are_alike) check_alike(run, other);
      }
      if (group.front().training_data == run.training_data &&
          differences(run.recipe, group.front().recipe, incidental).empty())
        same = &group;
    }
    if (!same) same = &groups.emplace_back();
    for (const auto& other : *same) {
      if (other.recipe.seed == run.recipe.seed)
        refuse(run.path, " and ", other.path,
               " are one recipe with the same seed, which would count twice");
    }
    same->push_back(run);
  }
  return groups;
}

}  // namespace

Comparison Comparison::of(const std::vector<io::Path>& folders,
                          const std::vector<std::string>& swept) {
  auto incidental = kIncidental;
  std::erase_if(incidental, [&](const std::string& key) {
    return key != "seed" && std::ranges::count(swept, key) > 0;
  });
  const auto groups = grouped_by_recipe(folders, incidental, /*are_alike=*/swept.empty());
  const FinishedRun& first = groups.at(0).front();
  const auto pgd = first.recipe.validating_attack_name();
  Comparison table{
      fmt::format("{}, {} test images, {}", first.recipe.data.name,
                  first.history.best_test.front().samples, first.recipe.threat().text()),
      {"clean", pgd, "last: clean", "last: " + pgd},
      {}};
  if (const io::OrderedJson& final_report = first.final_report; !final_report.is_null()) {
    const std::string attack = final_report.at("settings").at("attack");
    table.columns.insert(table.columns.begin() + 2, first.final_column());
    table.caption +=
        fmt::format("; {} on {} images at {} ({})", attack, final_report.at("samples").dump(),
                    final_report.at("curve").back().at("threat").get<std::string>(),
                    final_report.at("attack").get<std::string>());
  }
  const bool are_alike = std::ranges::all_of(groups, [&](const auto& group) {
    return difference_in_conditions(group.front(), first).empty();
  });
  if (!are_alike) table.caption = "each row is tested on its own data and at its own threat";
  for (const auto& group : groups) {
    Row row{
        label_of(group.front(), groups, incidental, are_alike ? std::vector<std::string>() : swept),
        group.front().recipe.arch, std::vector<std::vector<double>>(table.columns.size())};
    for (const auto& run : group) {
      for (const auto& warning :
           run.final_report.is_null() ? io::OrderedJson() : run.final_report.at("warnings"))
        notice(run.path + ": " + warning.get<std::string>());
      if (const auto warning = constant_model_warning(run.history); !warning.empty())
        notice(run.path + ": " + warning);
      for (size_t column = 0; const double share : run.accuracies())
        row.accuracies[column++].push_back(share);
    }
    table.rows.push_back(row);
  }
  return table;
}

}  // namespace temper::apps
