#include <temper/apps/process/grid.h>
#include <temper/engine/recipe_reader.h>

#include <regex>
#include <set>

namespace temper::apps {
namespace {

std::string key_of(const std::string& setting) { return split(setting, '=').front(); }

void check_key(const std::string& sweep, const std::vector<std::string>& taken) {
  const auto key = key_of(sweep);
  if (sweep.find('=') == std::string::npos) refuse("--sweep ", sweep, ": write KEY=VALUE,VALUE");
  if (std::ranges::count(taken, key) > 0) refuse("--sweep: '", key, "' is given twice");
  for (const char* start :
       {"output", "device", "plugins", "evaluation.", "checkpoint.", "distributed."}) {
    if (key.starts_with(start))
      refuse("--sweep: '", key, "' does not make another model; give it one value with --set");
  }
}

std::string folder_name(const std::vector<std::string>& settings) {
  const auto whole = join(settings, ",");
  constexpr size_t kLongestName = 250;
  if (whole.size() > kLongestName)
    refuse("--sweep: a run's values are beyond the limit of 250 letters: ", whole);
  return std::regex_replace(whole, std::regex(R"([^\w.,=+-])"), "_");
}

}  // namespace

Grid Grid::of(const io::Path& file, const std::vector<std::string>& overrides,
              const std::vector<std::string>& sweeps) {
  constexpr size_t kMostRuns = 1000;
  Grid grid{{}, {{}}, {}, {}};
  std::vector<std::string> taken;
  std::ranges::transform(overrides, std::back_inserter(taken), key_of);
  for (const auto& sweep : sweeps) {
    check_key(sweep, taken);
    grid.keys.push_back(taken.emplace_back(key_of(sweep)));
    const auto values = split_list(sweep.substr(sweep.find('=') + 1));
    if (grid.runs.size() * values.size() > kMostRuns)
      refuse("--sweep is beyond the limit of 1000 runs");
    for (const auto& run : std::exchange(grid.runs, {})) {
      for (const auto& value : values)
        grid.runs.emplace_back(run).settings.push_back(grid.keys.back() + "=" + value);
    }
  }

  std::set<std::string> seen;
  for (auto& [settings, folder] : grid.runs) {
    auto all = overrides;
    all.insert(all.end(), settings.begin(), settings.end());
    const auto recipe = engine::read_recipe(file, options_of(all));
    const auto name = folder_name(settings);
    if (!seen.insert(recipe_text(recipe)).second || !seen.insert(name).second)
      refuse("--sweep has the run ", name, " twice");
    if (grid.root.empty()) {
      grid.recipe = recipe;
      grid.root = recipe.output.empty() ? "sweeps" / file.stem() : io::expand_home(recipe.output);
    }
    folder = grid.root / name;
    settings.push_back("output=" + folder.string());
  }
  return grid;
}

}  // namespace temper::apps
