#include <temper/cli/arguments.h>
#include <temper/cli/listing.h>
#include <temper/core/plugin.h>
#include <temper/train/recipe_reader.h>
#include <temper/train/report.h>
#include <temper/train/training.h>

#include <iostream>

namespace temper::train {
namespace {

struct Arguments {
  std::string recipe;
  std::vector<std::string> overrides;
  int ranks = 1;
  Existing existing = Existing::refuse;
  bool dry_run = false;
  std::vector<std::string> plugins;
  bool list = false;

  void declare(CLI::App& app) {
    app.add_option("RECIPE", recipe, "A TOML file; docs/recipes.md lists its keys");
    cli::add_plugin_and_list(app, plugins, list);
    app.add_option("--set", overrides, "Override a key, as in --set optimizer.lr=0.05")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    cli::add_nproc(app, ranks);
    cli::add_resume_and_overwrite(app, existing);
    app.add_flag("--dry-run", dry_run,
                 "Check recipe, data and model, print the resolved recipe, and write nothing");
  }
};

int train(cli::Program& program, const Arguments& arguments) {
  for (const auto& plugin : arguments.plugins) load_plugin(io::expand_home(plugin));
  const auto file = io::expand_home(arguments.recipe);
  if (arguments.list) {
    if (!file.empty()) read_recipe(file, arguments.overrides);  // for its plugins
    std::cout << cli::listing() << cli::listing(optimizers()) << std::flush;
    return 0;
  }
  if (file.empty()) refuse("RECIPE is required; --help lists the arguments");
  auto recipe = read_recipe(file, arguments.overrides);
  for (const auto& plugin : arguments.plugins)
    recipe.plugins.push_back(absolute(io::expand_home(plugin)));
  const auto device = cli::choose_device(recipe.device);
  if (const auto exit_code = program.delegate(arguments.ranks)) return *exit_code;
  if (recipe.output.empty())
    recipe.output = cli::numbered_folder("runs" / file.stem(), arguments.existing);

  const auto group = program.join(device, recipe.distributed);
  Training training(std::move(recipe), device, group, arguments.existing);
  if (group->leads()) std::cerr << training.summary();
  if (arguments.dry_run) {
    training.rehearse();
    if (group->leads()) std::cout << training.recipe().text() << std::flush;
    return 0;
  }
  const auto& history = training.run();
  if (group->leads()) std::cout << results_table(training.recipe(), history) << std::flush;
  return 0;
}

}  // namespace
}  // namespace temper::train

int main(int count, char** words) {
  return temper::cli::run_program(count, words, "Train a classifier to withstand attacks.",
                                  temper::train::train);
}
