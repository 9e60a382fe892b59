#pragma once

#include <temper/cli/program.h>
#include <temper/data/source.h>
#include <temper/defenses/defense.h>
#include <temper/dist/data_parallel.h>
#include <temper/io/file.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/models/model.h>
#include <temper/train/optimizer.h>
#include <temper/train/schedule.h>

namespace temper::train {

/// A registered component that a recipe names, with its options.
template <class Product, class... Context>
struct Component {
  Registry<Product, Context...>* registry;
  std::string name;
  typename Registry<Product, Context...>::Blueprint blueprint = registry->find(name);

  /// Starts again from the defaults of the component that `name` now names.
  void select() {
    blueprint = registry->find(name);
    name = plain_name(name);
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
  std::string output;
  cli::DeviceChoice device = cli::DeviceChoice::automatic;
  Precision precision = Precision::automatic;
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
  } data;

  /// Empty until the weights to start from, or the default, have decided it.
  std::string arch;
  nn::Normalisation normalisation;
  struct Start {
    std::string weights;
    std::string pick;
    std::string zoo;
    bool trust = false;
  } start;

  /// The options of the dataset and of the architecture, once it is known which they are.
  Registry<temper::data::Source>::Blueprint source;
  Registry<nn::Model, nn::ModelSpec>::Blueprint architecture;

  Norm norm = Norm::linf;
  std::optional<double> eps;

  Component<attacks::Attack, Threat> attack{&attacks::attacks(), "pgd"};
  Component<defenses::Defense, defenses::SharedAttack> defense{&defenses::defenses(), "pgd-at"};
  Component<Optimizer, NamedTensors> optimizer{&optimizers(), "sgd"};
  Schedule schedule;

  dist::DataParallelOptions parallel;
  nn::FreezeSchedule frozen;
  dist::JoinOptions distributed;

  struct Evaluation {
    int64_t steps = 20;
    std::optional<double> step_size;
    int64_t batch_size = 256;
    std::optional<int64_t> limit;
  } evaluation;

  struct Checkpoint {
    int64_t epochs = 1;
    double minutes = 10;
  } checkpoint;

  /// Each table's name and fields, which point into this recipe. The top level's name is empty.
  std::vector<std::pair<std::string, Fields>> tables();

  /// Each key that has a value, as in "optimizer.lr", with the value in TOML.
  std::map<std::string, std::string> settings() const;
  std::string text() const;

  Threat threat() const;
  nn::Precision training_precision() const;
  /// Replaces "auto" by what it means on this device.
  void settle_precision(at::Device target);
};

/// The first setting that differs, as in "'seed' is 1, but 0", leaving out keys that begin with one
/// of `ignored`. Empty if there is none.
std::string first_difference(const Recipe& recipe, const Recipe& other,
                             const std::vector<std::string>& ignored);

}  // namespace temper::train
