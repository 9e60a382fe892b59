#include <temper/report/comparison.h>
#include <temper/report/scoreboard.h>
#include <temper/train/alarms.h>
#include <temper/train/recipe_text.h>

#include <fmt/format.h>

namespace temper::report {
namespace {

using train::Run;
/// The seeds of one recipe.
struct Seeds {
  /// Without the keys that are incidental.
  train::Settings settings;
  std::vector<const Run*> runs = {};

  const Run& first() const { return *runs.front(); }
};

/// Keys that do not make another recipe.
const std::vector<std::string> kIncidental{
    "seed",        "output",      "device",      "autotune",  "plugins",
    "data.path",   "data.extra",  "data.list",   "data.bits", "data.workers",
    "evaluation.", "checkpoint.", "distributed."};

std::string name_of(const Run& run) {
  return run.folder.empty() ? c10::str("the run with seed ", run.recipe.seed) : run.folder.string();
}

std::string method_of(const Run& run) {
  const auto& recipe = run.recipe;
  if (!recipe.name.empty()) return recipe.name;
  auto name = recipe.defense.name;
  if (name == train::kPython) {
    const auto code = texts_of(recipe.defense.blueprint.fields.values())["code"];
    name = code.substr(code.find_last_of(":.") + 1);
  }
  return name + (recipe.awp.gamma > 0 ? " + awp" : "");
}

/// What has to be the same for figures to stand in one column.
using TestConditions = std::vector<std::pair<std::string, Value>>;

TestConditions test_conditions(const Run& run) {
  const auto& recipe = run.recipe;
  return {{"the dataset", recipe.data.name},
          {"the threat", recipe.threat().text()},
          {"the number of test images", run.history.best_test.front().samples},
          {"evaluation.attack", plain_name(recipe.evaluation.attack)},
          {"evaluation.steps", recipe.evaluation.steps},
          {"evaluation.step_size", texts_of(recipe.validating_stage().options)["step_size"]},
          {"the final attack", run.final ? run.final->attack : "none"}};
}

/// `theirs` are the `other` run's conditions.
std::string difference_in_conditions(const Run& run, const Run& other,
                                     const TestConditions& theirs) {
  const auto ours = test_conditions(run);
  if (const auto [own, others] = std::ranges::mismatch(ours, theirs); own != ours.end())
    return c10::str(own->first, " is ", own->second.toml(), ", but ", others->second.toml());
  if (run.final && other.final) {
    auto identity = run.final->of;
    identity.settings.seed = other.final->of.settings.seed;
    const auto difference =
        first_difference(identity, other.final->of, eval::Agreement::conditions);
    if (!difference.empty()) return "the final evaluation's " + difference;
  }
  // Not every stored run knows its test set's fingerprint.
  const auto& [own, others] =
      std::tie(run.history.test_fingerprint, other.history.test_fingerprint);
  return own.empty() || others.empty() || own == others ? "" : "the test images are not those";
}

std::vector<double> accuracies_of(const Run& run) {
  const auto& [best, last] = std::tie(run.history.best_test.front(), run.history.last_test.front());
  std::vector<double> shares{best.clean_share(), best.robust_share()};
  if (run.final) shares.push_back(run.final->robust_accuracy());
  shares.insert(shares.end(), {last.clean_share(), last.robust_share()});
  return shares;
}

/// The final attack's name, with every condition that is not the run's own or the usual one.
std::string final_column(const Run& run, const eval::Report& final) {
  const auto& [settings, data] = std::tie(final.of.settings, final.of.data);
  std::vector<std::string> unusual;
  if (final.robust.back().threat != run.recipe.threat().text())
    unusual.push_back(final.robust.back().threat);
  if (data.split != "test") unusual.push_back(data.split + " set");
  if (std::error_code gone;
      data.name != run.recipe.data.name ||
      !weakly_canonical(io::Path(data.path), gone)
           .string()
           .starts_with(
               weakly_canonical(io::Path(run.recipe.data.path).parent_path(), gone).string()))
    unusual.push_back(data.path);
  if (data.samples != run.history.best_test.front().samples)
    unusual.push_back(c10::str(data.samples, " images"));
  std::ranges::copy(attack_qualifiers(final.of), std::back_inserter(unusual));
  if (!is_standard(settings.precision)) unusual.push_back(name_of(settings.precision));
  if (final.of.surrogate) unusual.emplace_back("transferred");
  if (final.of.model.resize) unusual.emplace_back("resized");
  return unusual.empty() ? settings.names : settings.names + " (" + join(unusual) + ")";
}

/// The defense, and the keys that set it apart from other rows with that defense and model.
std::string label_of(const Seeds& seeds, const std::vector<Seeds>& groups,
                     const std::vector<std::string>& shown) {
  const Run& run = seeds.first();
  train::Settings own;
  for (const auto& [key, value] : seeds.settings) {
    if (std::ranges::count(shown, key) > 0) own[key] = value;
  }
  for (const auto& group : groups) {
    const Run& other = group.first();
    if (method_of(other) != method_of(run) || other.recipe.arch != run.recipe.arch) continue;
    const auto keys = train::differences(seeds.settings, group.settings);
    for (const auto& [key, value, theirs] : keys) own[key] = value;
    if (own.empty() && other.data_fingerprint != run.data_fingerprint)
      own["training data"] = run.data_fingerprint;
    if (const auto part = run.history.signature.unlike(other.history.signature);
        keys.empty() && !part.empty())
      own[part] = "that of " + name_of(run);
  }
  auto label = method_of(run);
  for (const auto& [key, value] : own) label += c10::str(", ", key, " = ", value);
  return label;
}

void check_tested(std::span<const Run> runs, bool alike) {
  for (const Run& run : runs) {
    if (run.history.best_test.empty())
      refuse(name_of(run), " has no test figures; go on with --resume if it has a test set");
    if (run.final) run.final->check_whole();
    if (run.final && run.final->robust.empty())
      refuse(name_of(run), " ends with an evaluation that is not of one norm");
  }
  if (!alike) return;
  const auto knows_its_images = std::ranges::find_if(
      runs, [](const Run& run) { return !run.history.test_fingerprint.empty(); });
  const Run& standard = knows_its_images == runs.end() ? runs.front() : *knows_its_images;
  const auto conditions = test_conditions(standard);
  for (const Run& run : runs) {
    if (const auto difference = difference_in_conditions(run, standard, conditions);
        !difference.empty())
      refuse(name_of(run), " was not evaluated alike: ", difference, " in ", name_of(standard));
  }
}

std::vector<Seeds> grouped_by_recipe(std::span<const Run> runs,
                                     const std::vector<std::string>& incidental) {
  std::vector<Seeds> groups;
  for (const Run& run : runs) {
    auto settings = train::settings_of(run.recipe);
    std::erase_if(settings,
                  [&](const auto& item) { return train::is_among(item.first, incidental); });
    auto same = std::ranges::find_if(groups, [&](const Seeds& group) {
      const Run& other = group.first();
      return other.data_fingerprint == run.data_fingerprint && group.settings == settings &&
             run.history.signature.unlike(other.history.signature).empty();
    });
    if (same == groups.end()) same = groups.insert(same, {std::move(settings)});
    for (const Run* other : same->runs) {
      if (other->recipe.seed == run.recipe.seed)
        refuse(name_of(run), " and ", name_of(*other),
               " are one recipe with the same seed, which would count twice");
    }
    same->runs.push_back(&run);
  }
  return groups;
}

/// The heading and the caption that go with this run's conditions.
Table empty_table(const Run& run) {
  const auto attack = run.recipe.validating_attack_name();
  std::vector<std::string> columns{"clean", attack, "last: clean", "last: " + attack};
  Table table{{{"recipe", "model", "runs"}},
              2,
              fmt::format("{}, {} test images, {}", run.recipe.data.name,
                          run.history.best_test.front().samples, run.recipe.threat().text())};
  if (const auto& final = run.final) {
    columns.insert(columns.begin() + 2, final_column(run, *final));
    table.caption += fmt::format("; {} on {} images at {} ({})", final->of.settings.names,
                                 final->clean.samples, final->robust.back().threat, final->attack);
  }
  table.for_csv = table.rows;
  for (const auto& column : columns) {
    table.rows[0].push_back(column);
    table.for_csv[0].insert(table.for_csv[0].end(), {column, column + " deviation"});
  }
  return table;
}

void add_row(Table& table, const std::string& label, const std::vector<const Run*>& seeds) {
  std::vector<at::Tensor> shares;
  for (const Run* run : seeds) {
    shares.push_back(at::tensor(accuracies_of(*run), at::kDouble) * 100);
    auto warnings = run->final ? run->final->warnings : std::vector<std::string>();
    if (auto constant = constant_model_warning(run->history); !constant.empty())
      warnings.push_back(std::move(constant));
    for (const auto& warning : warnings) table.warnings.push_back(name_of(*run) + ": " + warning);
  }
  auto& cells = table.rows.emplace_back(
      std::vector{label, seeds.front()->recipe.arch, std::to_string(seeds.size())});
  auto& numbers = table.for_csv.emplace_back(cells);
  for (const auto& column : at::stack(shares).unbind(1)) {
    const auto dense = column.contiguous();
    const auto [mean, deviation] = mean_and_deviation(
        {dense.const_data_ptr<double>(), dense.const_data_ptr<double>() + dense.numel()});
    cells.push_back(deviation.empty() ? mean : c10::str(mean, " ± ", deviation));
    numbers.insert(numbers.end(), {mean, deviation});
  }
}

}  // namespace

std::vector<std::string> labels_of(std::span<const Run> runs) {
  const auto groups = grouped_by_recipe(runs, kIncidental);
  const bool has_one_arch = std::ranges::all_of(
      runs, [&](const Run& run) { return run.recipe.arch == runs.front().recipe.arch; });
  std::vector<std::string> labels(runs.size());
  for (const Seeds& group : groups) {
    for (const Run* run : group.runs)
      labels[run - runs.data()] =
          label_of(group, groups, {}) + (has_one_arch ? "" : " on " + run->recipe.arch);
  }
  return labels;
}

Table compare_runs(std::span<const Run> runs, const std::vector<std::string>& swept) {
  if (runs.empty()) refuse("a table needs at least one run");
  auto incidental = kIncidental;
  std::erase_if(incidental, [&](const std::string& key) {
    return key != "seed" && std::ranges::count(swept, key) > 0;
  });
  check_tested(runs, /*alike=*/swept.empty());
  const auto groups = grouped_by_recipe(runs, incidental);
  auto table = empty_table(runs.front());
  const auto conditions = test_conditions(runs.front());
  const bool are_alike = std::ranges::all_of(groups, [&](const Seeds& group) {
    return difference_in_conditions(group.first(), runs.front(), conditions).empty();
  });
  if (!are_alike) table.caption = "each row is tested on its own data and at its own threat";
  for (const Seeds& group : groups)
    add_row(table, label_of(group, groups, are_alike ? std::vector<std::string>() : swept),
            group.runs);
  return table;
}

}  // namespace temper::report
