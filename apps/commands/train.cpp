#include <temper/apps/commands/check_device.h>
#include <temper/apps/commands/flags.h>
#include <temper/apps/commands/listing.h>
#include <temper/apps/process/sweep.h>
#include <temper/core/plugin.h>
#include <temper/dist/placement.h>
#include <temper/engine/recipe_reader.h>
#include <temper/report/comparison.h>
#include <temper/report/run_report.h>

#include <iostream>

namespace temper::apps {
namespace {

using engine::DeviceChoice;
using engine::Existing;

struct TrainArguments {
  std::string recipe;
  std::vector<std::string> overrides;
  int ranks = 1;
  Existing existing = Existing::refuse;
  bool dry_run = false;
  std::vector<std::string> plugins;
  bool list = false;
  std::vector<std::string> table;
  report::Format format = report::Format::text;
  std::vector<std::string> sweeps;
  std::optional<size_t> jobs;
  bool checks_device = false;
  double check_timeout = 120;

  void declare(CLI::App& app) {
    auto* file = app.add_option("RECIPE", recipe, "A TOML file; docs/recipes.md lists its keys");
    add_plugin_and_list(app, plugins, list);
    app.add_option("--set", overrides, "Override a key, as in --set optimizer.lr=0.05")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    add_nproc(app, ranks);
    auto* resume = app.add_flag_callback(
        "--resume", [&] { existing = Existing::resume; },
        "Resume from the output folder, or start if it is empty");
    app.add_flag_callback(
           "--overwrite", [&] { existing = Existing::overwrite; },
           "Replace the results in the output folder")
        ->excludes(resume);
    app.add_flag("--dry-run", dry_run,
                 "Check recipe, data and model, print the resolved recipe, and write nothing");
    auto* sweep =
        app.add_option(
               "--sweep", sweeps,
               "Train with each of these values, as in --sweep seed=0,1,2; several make a grid")
            ->type_name("KEY=VALUES")
            ->allow_extra_args(false);
    app.add_option("--jobs", jobs,
                   "How many of a sweep's runs go on at a time; by default one for each GPU")
        ->check(CLI::Range(1, 1000))
        ->needs(sweep);
    app.add_option("--table", table, "Compare finished runs, with the seeds of a recipe in one row")
        ->type_name("RUN")
        ->excludes(file, "--set", "--dry-run", "--resume", "--overwrite", "--sweep");
    add_format(app, format);
    auto* check =
        app.add_flag("--check-device", checks_device,
                     "Try the GPU at each level against the CPU's results, and say which to use")
            ->excludes(file, "--table", "--dry-run", "--resume", "--overwrite", "--sweep",
                       "--nproc");
    app.add_option("--check-timeout", check_timeout,
                   "The seconds that --check-device gives each level")
        ->check(CLI::Range(1.0, 1e6))
        ->needs(check);
  }
};

int train_one(Program& program, const TrainArguments& arguments) {
  const auto file = io::expand_home(arguments.recipe);
  auto recipe = engine::read_recipe(file, options_of(arguments.overrides));
  for (const auto& plugin : arguments.plugins)
    recipe.plugins.push_back(absolute(io::expand_home(plugin)));
  const auto device = take_device(DeviceChoice::parse(recipe.device));
  if (const auto exit_code = program.delegate(arguments.ranks)) return *exit_code;

  with_run_folder(program, recipe, file, {.device = device, .existing = arguments.existing},
                  !arguments.dry_run, [&](const engine::Context& context) {
                    const auto text =
                        arguments.dry_run
                            ? recipe_text(engine::dry_run(recipe, {}, context))
                            : report::results_text(engine::train(recipe, {}, context));
                    if (context.group->leads()) std::cout << text << std::flush;
                  });
  return 0;
}

void print_table(const std::vector<io::Path>& folders, report::Format format,
                 const Words& swept = {}) {
  std::vector<engine::Run> runs;
  std::ranges::transform(folders, std::back_inserter(runs), engine::read_run);
  print(report::compare_runs(runs, swept), format);
}

int train_grid(Program& program, TrainArguments arguments) {
  const auto grid =
      Grid::of(io::expand_home(arguments.recipe), arguments.overrides, arguments.sweeps);
  if (arguments.dry_run) {
    for (size_t task = 0; const auto& run : grid.runs)
      std::cout << task++ << "  " << run.folder.string() << "\n";
    std::cout << "Under Slurm, these are the tasks of --array=0-" << grid.runs.size() - 1 << "\n";
    return 0;
  }
  if (arguments.existing == Existing::overwrite && grid.recipe.output.empty())
    refuse(grid.root.string(),
           " may be of another recipe of that name; to overwrite a sweep, name its output");
  if (const auto own = own_run(grid)) {
    std::ranges::copy(grid.runs[*own].settings, std::back_inserter(arguments.overrides));
    if (arguments.existing == Existing::refuse) arguments.existing = Existing::resume;
    return train_one(program, arguments);
  }
  if (const auto placement = dist::Placement::from_environment(); placement.size > 1)
    refuse("--sweep starts its own runs, but ", placement.launcher,
           " has started ranks; use --nproc, or a job array");
  const auto slots = device_slots(visible_gpus(DeviceChoice::parse(grid.recipe.device)),
                                  arguments.ranks, arguments.jobs);
  if (const int exit_code = run_sweep(grid, program.arguments(), slots); exit_code != 0)
    return exit_code;
  std::vector<io::Path> folders;
  std::ranges::transform(grid.runs, std::back_inserter(folders), &Grid::Run::folder);
  print_table(folders, arguments.format, grid.keys);
  return 0;
}

int run_training(Program& program, const TrainArguments& arguments) {
  for (const auto& plugin : arguments.plugins) load_plugin(io::expand_home(plugin));
  const auto file = io::expand_home(arguments.recipe);
  if (arguments.list) {
    if (!file.empty())
      engine::read_recipe(file, options_of(arguments.overrides));  // for its plugins
    std::cout << listing() << listing(train::optimizers()) << std::flush;
    return 0;
  }
  if (!arguments.table.empty()) {
    std::vector<io::Path> folders;
    std::ranges::transform(arguments.table, std::back_inserter(folders), io::expand_home);
    print_table(folders, arguments.format);
    return 0;
  }
  if (arguments.checks_device)
    return check_device(program, options_of(arguments.overrides), arguments.check_timeout);
  if (file.empty()) refuse("RECIPE is required; --help lists the arguments");
  if (!arguments.sweeps.empty()) return train_grid(program, arguments);
  if (arguments.format != report::Format::text) refuse("--format requires --table or --sweep");
  return train_one(program, arguments);
}

}  // namespace

int train_command(Program& program, const Words& words) {
  return run_with_flags(program, words, "Train a classifier to withstand attacks.", run_training);
}

}  // namespace temper::apps
