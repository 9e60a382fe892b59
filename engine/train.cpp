#include <temper/engine/devices.h>
#include <temper/engine/generator_lease.h>
#include <temper/engine/recipe_rules.h>
#include <temper/engine/training_run.h>
#include <temper/io/digest.h>
#include <temper/report/comparison.h>
#include <temper/store/report_reader.h>
#include <temper/train/alarms.h>

#include <c10/util/ScopeExit.h>

namespace temper::engine {
namespace {

/// The recipe with the given parts in their places. It may have been filled in by hand, so it is
/// checked.
Recipe with_parts(Recipe recipe, const TrainParts& parts, const Context& context) {
  if (context.folder) recipe.output = *context.folder;
  if (parts.defense) {
    recipe.defense.name = kGiven;
    recipe.defense.settle({}, parts.defense);
  }
  if (recipe.defense.is_open) train::python_defense_importer()(recipe);
  if (parts.optimizer && recipe.optimizer.name != kGiven) {
    recipe.optimizer.name = kGiven;
    recipe.optimizer.open({});
  }
  if (parts.train) {
    std::tie(recipe.data.name, recipe.data.path) = std::pair(kGiven, "");
    recipe.source = {};
  } else if (parts.test) {
    refuse("a test set is given, so the training set has to be given too");
  } else if (recipe.data.name == kGiven) {
    refuse("this recipe's dataset was given by a program, which has to give it again");
  } else if (recipe.data.path.empty()) {
    refuse("'data.path' is missing from the recipe; it names the dataset's folder");
  }
  if (recipe.augmentations.size() != recipe.data.augmentations.size())
    recipe.select_augmentations();
  for (const auto& [table, fields] : recipe.tables()) {
    for (const Field& field : fields.list()) field.check(train::dotted(table, field.name));
  }
  check_together(recipe, [](const std::string& /*key*/) { return "the recipe"; });
  recipe.eps = recipe.threat().eps();
  return recipe;
}

/// Lends `work` a run that is ready to start, and gives the process back as it was.
template <class Work>
auto with_run(const Recipe& recipe, const TrainParts& parts, Context context, bool may_download,
              const Work& work) {
  auto complete = with_parts(recipe, parts, context);
  if (!context.device) context.device = choose_device(DeviceChoice::parse(recipe.device));
  const c10::DeviceGuard current(*context.device);
  const c10::InferenceMode differentiable(false);
  const GeneratorLease generators;
  const auto restore = c10::make_scope_exit([was = at::globalContext().deterministicCuDNN()] {
    at::globalContext().setDeterministicCuDNN(was);
  });
  if (context.device->is_cuda())
    at::globalContext().setDeterministicCuDNN(true);  // so that resuming is exact
  TrainingRun run(std::move(complete), parts, context, may_download);
  monitor_of(context).announce(run.summary());
  return work(run);
}

}  // namespace

Run train(const Recipe& recipe, const TrainParts& parts, const Context& context) {
  return with_run(recipe, parts, context, /*may_download=*/true,
                  [](TrainingRun& run) { return run.run(); });
}

Recipe dry_run(const Recipe& recipe, const TrainParts& parts, const Context& context) {
  return with_run(recipe, parts, context, /*may_download=*/false,
                  [](TrainingRun& run) { return run.rehearse(); });
}

Run read_run(const io::Path& folder) {
  const store::RunFolder files{folder};
  const auto path = folder.string();
  if (!exists(files.recipe())) refuse(path, " is not a run folder");
  if (!exists(files.state()))
    refuse(path, " is not finished: it has no state; train it with --resume");
  const auto state = files.checked_state(io::read_file(files.state()));
  Run run{.recipe = parse_stored_recipe(io::read_file(files.recipe()), files.recipe()),
          .history = state.history,
          .data_fingerprint = state.data_fingerprint,
          .folder = folder};
  if (state.steps > 0 || !training_is_over(run.history, run.recipe))
    refuse(path, " is not finished: it has ", run.history.epochs.size(), " of ",
           run.recipe.schedule.epochs, " epochs; go on with --resume");
  if (const auto report = files.evaluation() / "report.json"; exists(report)) {
    run.final = store::read_report(report);
    if (run.final->of.model.sha256 != io::sha256({io::read_file(files.best())}))
      refuse(report.string(), " is of other weights than the run's best; evaluate it again");
  } else if (exists(files.evaluation()) || !run.recipe.evaluation.final_attack.empty()) {
    refuse(path, " is not finished: its evaluation has no report; go on with --resume");
  }
  return run;
}

report::Table compare(std::span<const Run> runs) { return report::compare_runs(runs); }

}  // namespace temper::engine
