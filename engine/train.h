#pragma once

#include <temper/engine/context.h>
#include <temper/engine/recipe_reader.h>
#include <temper/report/table.h>
#include <temper/train/run.h>
#include <temper/train/trainer.h>

namespace temper::engine {

using train::Run;

/// Each part that is given takes the place of the recipe's.
struct TrainParts {
  /// Training starts from its weights and leaves it unchanged, since it trains a `twin()`.
  std::shared_ptr<nn::Network> model = {};
  /// Makes the defense from the recipe's attack. It may be called more than once.
  std::function<std::shared_ptr<defenses::Defense>(const defenses::SharedAttack&)> defense = {};
  /// Validation images are held out of `train`. Without `test`, the run has no test figures.
  std::optional<data::Dataset> train = {};
  std::optional<data::Dataset> test = {};
  /// The keys of `[data]` that give image files the model's own preprocessing, unless the recipe
  /// has one.
  Options preprocessing = {};
  /// Makes the optimizer for these parameters. It may be called more than once.
  std::function<std::shared_ptr<temper::train::Optimizer>(const temper::train::NamedTensors&)>
      optimizer = {};
  /// Called on this rank after each step and each epoch.
  temper::train::Callback callback = {};
};

/// Trains to the end, and tests. The folder is the context's, or else the recipe's `output` if it
/// has one.
Run train(const Recipe& recipe, const TrainParts& parts = {}, const Context& context = {});

/// Checks the recipe, the data and the model with one step on two images, and writes nothing.
/// Returns the recipe with every default filled in.
Recipe dry_run(const Recipe& recipe, const TrainParts& parts = {}, const Context& context = {});

/// A finished run, without its models. `open_model` opens those.
Run read_run(const io::Path& folder);

/// A table of test accuracies, with the mean and the deviation over the seeds of each recipe.
report::Table compare(std::span<const Run> runs);

}  // namespace temper::engine
