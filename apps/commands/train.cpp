#include <temper/apps/commands/check_device.h>
#include <temper/apps/config/flags.h>
#include <temper/apps/config/recipe_reader.h>
#include <temper/apps/process/sweep.h>
#include <temper/apps/reports/listing.h>
#include <temper/apps/reports/paper_table.h>
#include <temper/apps/runs/training_run.h>
#include <temper/core/plugin.h>
#include <temper/dist/placement.h>

#include <iostream>

namespace temper::apps {
namespace {

struct TrainArguments {
  std::string recipe;
  std::vector<std::string> overrides;
  int ranks = 1;
  Existing existing = Existing::refuse;
  bool dry_run = false;
  std::vector<std::string> plugins;
  bool list = false;
  std::vector<std::string> table;
  std::string format = "text";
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
    add_resume_and_overwrite(app, existing);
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

int train_one(Program& program, Command& command, const TrainArguments& arguments) {
  const auto file = io::expand_home(arguments.recipe);
  auto recipe = read_recipe(file, arguments.overrides);
  for (const auto& plugin : arguments.plugins)
    recipe.plugins.push_back(absolute(io::expand_home(plugin)));
  const auto device = choose_device(DeviceChoice::parse(recipe.device), command.device);
  if (const auto exit_code = program.delegate(arguments.ranks)) return *exit_code;

  const auto group = program.join(device, recipe.distributed);
  std::optional<NumberedFolder> numbered;
  if (recipe.output.empty() && group->leads())
    recipe.output = numbered.emplace("runs", file, arguments.existing, !arguments.dry_run).path();
  TrainingRun training(std::move(recipe), device, group, arguments.existing,
                       /*may_download=*/!arguments.dry_run);
  command.folder = io::expand_home(training.recipe().output);
  if (group->leads()) std::cerr << training.summary();
  if (arguments.dry_run) {
    training.rehearse();
    if (group->leads()) command.out << recipe_text(training.recipe()) << std::flush;
    return 0;
  }
  const auto figures = training.run();
  if (group->leads()) command.out << figures << std::flush;
  return 0;
}

int train_grid(Program& program, Command& command, TrainArguments arguments) {
  const auto grid =
      Grid::of(io::expand_home(arguments.recipe), arguments.overrides, arguments.sweeps);
  if (arguments.dry_run) {
    for (size_t task = 0; const auto& run : grid.runs)
      command.out << task++ << "  " << run.folder.string() << "\n";
    command.out << "Under Slurm, these are the tasks of --array=0-" << grid.runs.size() - 1 << "\n";
    return 0;
  }
  if (arguments.existing == Existing::overwrite && grid.recipe.output.empty())
    refuse(grid.root.string(),
           " may be of another recipe of that name; to overwrite a sweep, name its output");
  if (const auto own = own_run(grid)) {
    std::ranges::copy(grid.runs[*own].settings, std::back_inserter(arguments.overrides));
    if (arguments.existing == Existing::refuse) arguments.existing = Existing::resume;
    return train_one(program, command, arguments);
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
  command.out << paper_table(Comparison::of(folders, grid.keys), arguments.format) << std::flush;
  return 0;
}

int run_training(Program& program, Command& command, const TrainArguments& arguments) {
  for (const auto& plugin : arguments.plugins) load_plugin(io::expand_home(plugin));
  const auto file = io::expand_home(arguments.recipe);
  if (arguments.list) {
    if (!file.empty()) read_recipe(file, arguments.overrides);  // for its plugins
    command.out << listing() << listing(train::optimizers()) << std::flush;
    return 0;
  }
  if (!arguments.table.empty()) {
    std::vector<io::Path> folders;
    std::ranges::transform(arguments.table, std::back_inserter(folders), io::expand_home);
    command.out << paper_table(Comparison::of(folders), arguments.format) << std::flush;
    return 0;
  }
  if (arguments.checks_device)
    return check_device(program, command, arguments.overrides, arguments.check_timeout);
  if (file.empty()) refuse("RECIPE is required; --help lists the arguments");
  if (!arguments.sweeps.empty()) return train_grid(program, command, arguments);
  if (arguments.format != "text") refuse("--format requires --table or --sweep");
  return train_one(program, command, arguments);
}

}  // namespace

int train_command(Program& program, Command& command) {
  return run_with_flags(program, command, "Train a classifier to withstand attacks.", run_training);
}

}  // namespace temper::apps
