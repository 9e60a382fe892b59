#pragma once

#include <temper/data/source.h>
#include <temper/data/transforms/transform.h>
#include <temper/defenses/awp.h>
#include <temper/dist/data_parallel.h>
#include <temper/dist/join.h>
#include <temper/eval/plan.h>
#include <temper/io/file.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/models/model.h>
#include <temper/train/optimizer.h>
#include <temper/train/phases.h>
#include <temper/train/schedule.h>

namespace temper::train {

/// The name of the architecture and of the defense that the Python package adds.
inline constexpr const char* kPython = "python";

[[noreturn]] void refuse_without_python(const std::string& code);

/// The blueprint of the component with this name. One that a program has given has no options, and
/// cannot be built until the program gives it again.
template <class Product, class... Context>
Registry<Product, Context...>::Blueprint blueprint_of(const Registry<Product, Context...>& registry,
                                                      const std::string& name) {
  if (name == kPython && !registry.contains(name)) {
    // Tables read such a recipe without Python.
    const auto code = std::make_shared<std::string>();
    Fields fields;
    fields("code", *code, "");
    return {fields, [code](const Context&... /*context*/) -> std::shared_ptr<Product> {
              refuse_without_python(*code);
            }};
  }
  if (name != kGiven) return registry.find(name);
  return {{}, [kind = registry.kind()](const Context&... /*context*/) -> std::shared_ptr<Product> {
            refuse("this recipe's ", kind, " was given by a program, which has to give it again");
          }};
}

/// A blueprint with whatever options it is given, for a component that no registry describes.
template <class Blueprint>
Blueprint open_blueprint(const Options& options, const decltype(Blueprint::build)& build) {
  const auto held = std::make_shared<Options>(options);
  Blueprint blueprint{{}, [held, build](const auto&... context) { return build(context...); }};
  for (auto& [name, value] : *held) blueprint.fields(name, value, "");
  return blueprint;
}

/// A registered component that a recipe names, with its options.
template <class Product, class... Context>
struct Component {
  Registry<Product, Context...>* registry;
  std::string name;
  using Blueprint = Registry<Product, Context...>::Blueprint;
  Blueprint blueprint = registry->find(name);
  /// Whether it is a program's own, with options that have been read but not checked. It cannot be
  /// built until `settle` is called.
  bool is_open = false;

  /// Takes any of these options.
  void open(const Options& options) {
    blueprint = open_blueprint<Blueprint>(options, blueprint_of(*registry, kGiven).build);
    is_open = true;
  }

  void settle(const Options& options, const decltype(Blueprint::build)& build) {
    blueprint = open_blueprint<Blueprint>(options, build);
    is_open = false;
  }

  /// Starts again from the defaults of the component that `name` now names.
  void select() {
    blueprint = blueprint_of(*registry, name);
    name = plain_name(name);
    is_open = false;
  }

  void visit(Fields& field) {
    field("name", name, join(registry->names()));
    field.append(blueprint.fields);
  }
};

/// Everything that decides a run. docs/recipes.md describes each key.
struct Recipe {
  enum class Precision : uint8_t { automatic, fp32, bf16, fp16 };
  enum class Padding : uint8_t { zeros, reflect };

  int64_t seed = 0;
  std::string name;
  std::string output;
  std::string device = "auto";
  Precision precision = Precision::automatic;
  /// If left unset, this is settled as true for a new run, and a resumed run keeps its own value.
  std::optional<bool> autotune;
  std::vector<std::string> plugins;

  struct Data {
    std::string name;
    std::string path;
    int64_t batch_size = 128;
    std::optional<int64_t> limit;
    std::optional<int64_t> validation;
    std::optional<int64_t> crop;
    Padding padding = Padding::zeros;
    std::optional<bool> flip;
    int64_t cutout = 0;
    double cutmix = 0;
    double label_smoothing = 0;
    std::string extra;
    double extra_share = 0;
    double resized_crop = 0;
    double mixup = 0;
    std::vector<std::string> augmentations;
  } data;
  /// The options of each of `data.augmentations`.
  std::vector<Registry<temper::data::Transform, int64_t>::Blueprint> augmentations;
  Phases phases;

  /// The architecture is empty until the weights to start from, or the default, have decided it.
  std::string arch;
  nn::Normalisation normalisation;
  std::optional<int64_t> channels;
  struct Start {
    std::string weights;
    std::string pick;
    std::string zoo;
    bool trust = false;
  } start;

  /// The options of the dataset and of the architecture, once it is known which they are.
  Registry<temper::data::Source>::Blueprint source;
  Registry<nn::Model, nn::ModelSpec>::Blueprint architecture;

  std::string norm = "linf";
  std::optional<double> eps;
  double ramp_epochs = 0;

  Component<attacks::Attack, Threat> attack{&attacks::attacks(), "pgd"};
  Component<defenses::Defense, defenses::SharedAttack> defense{&defenses::defenses(), "pgd-at"};
  Component<Optimizer, NamedTensors> optimizer{&optimizers(), "sgd"};
  Schedule schedule;
  struct Gradients {
    int64_t accumulate = 1;
    std::optional<double> clip_norm;
    bool decay_batch_norm = true;
  } gradients;
  defenses::AwpOptions awp;
  struct Averaging {
    double decay = 0;
    double after_epochs = 0;
  } averaging;

  dist::DataParallelOptions parallel;
  nn::FreezeSchedule frozen;
  std::optional<double> statistics_momentum;
  dist::JoinOptions distributed;

  struct Evaluation {
    int64_t steps = 20;
    std::optional<double> step_size;
    int64_t batch_size = 256;
    std::optional<int64_t> limit;
    std::string final_attack;
    std::optional<int64_t> final_limit;
    std::string attack = "pgd";
  } evaluation;

  struct Stop {
    bool catastrophic_overfitting = false;
    bool robust_overfitting = false;
    bool non_finite_loss = false;
  } stop;

  struct Checkpoint {
    int64_t epochs = 1;
    double minutes = 10;
  } checkpoint;

  /// Each table's name and fields, which point into this recipe. The top level's name is empty.
  std::vector<std::pair<std::string, Fields>> tables();

  /// The batch size summed over all ranks, in an epoch counted from 1.
  int64_t batch_size(int64_t epoch) const {
    return phases.in_epoch(epoch, phases.batch_size, data.batch_size);
  }
  Threat threat() const;
  std::shared_ptr<defenses::Defense> build_defense() const;
  /// Gives each of `data.augmentations` its default options.
  void select_augmentations();
  /// Builds the augmentations that `data.cutmix`, `data.mixup` and `data.cutout` stand for, and
  /// then those in `data.augmentations`.
  temper::data::Transforms build_augmentations(int64_t classes) const;
  /// The attack stage for validation and the test set.
  eval::Stage validating_stage() const;
  /// The validating attack's name in tables, such as "PGD-20".
  std::string validating_attack_name() const;
  /// The settings of the evaluation that ends the run.
  eval::Settings final_settings() const;
  nn::Precision training_precision() const;
  /// Replaces "auto" by what it means on this device.
  void settle_precision(at::Device target);
};

/// Settles a recipe's defense "python", whose key `code` names it. Temper's Python package sets it.
std::function<void(Recipe&)>& python_defense_importer();

/// What "auto" means on a GPU of this compute capability, as in 90 for sm_90.
Recipe::Precision precision_for(int capability);

}  // namespace temper::train
