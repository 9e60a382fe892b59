#include <temper/core/generators.h>
#include <temper/core/notice.h>
#include <temper/engine/initial_model.h>
#include <temper/engine/recipe_reader.h>
#include <temper/io/open_model.h>
#include <temper/io/pytorch/program_checks.h>
#include <temper/io/pytorch/program_model.h>
#include <temper/io/weights.h>
#include <temper/nn/models/network_model.h>

#include <ATen/ATen.h>

namespace temper::engine {
namespace {

/// The architecture's options that the recipe has moved from their defaults.
Options changed_options(const Recipe& recipe) {
  auto options = recipe.architecture.fields.values();
  if (options.empty()) return options;
  const auto usual = nn::models().find(nn::registered_name(recipe.arch)).fields.values();
  std::erase_if(options, [&](const auto& option) {
    return usual.contains(option.first) && usual.at(option.first) == option.second;
  });
  return options;
}

bool states_normalisation(const Recipe& recipe) {
  return recipe.normalisation != nn::Normalisation{};
}

io::OpenedModel open_weights(const Recipe& recipe, const std::shared_ptr<nn::Network>& given,
                             const data::Dataset& train, at::Device device) {
  io::ModelRequest request{.path = recipe.start.weights,
                           .arch = given ? "" : recipe.arch,
                           .zoo = recipe.start.zoo,
                           .norm = recipe.norm,
                           .pick = recipe.start.pick,
                           .trust = recipe.start.trust,
                           .built_in = true,
                           .options = "model.",
                           .arch_options = changed_options(recipe),
                           .network = given};
  if (is_directory(request.path)) request.path /= "best.safetensors";
  if (states_normalisation(recipe)) request.normalisation = recipe.normalisation;
  const auto sample = train.with_channels(recipe.channels.value_or(1)).fetch_some();
  auto opened = io::open_model(request, data::as_floats(sample).to(device));
  if (given && !opened.spec.network)
    refuse("'model.weights' holds a ", opened.spec.arch,
           ", but a model is given too; load the weights into that one, and leave out the key");
  return opened;
}

/// The same network for this data. For another number of classes it gets a new last layer.
std::shared_ptr<nn::Model> fitted_to(const data::Dataset& train, const nn::Model& given,
                                     const std::string& file) {
  auto spec = given.spec();
  const int64_t classes = std::exchange(spec.classes, train.classes());
  spec.height = train.image_sizes()[1];
  spec.width = train.image_sizes()[2];
  if (classes != spec.classes && (spec.program.defined() || spec.network))
    refuse(file, " brings its own graph for ", classes, " classes, but the data has ", spec.classes,
           "; give it a new last layer before you export it");
  auto model = nn::make_model(spec);
  auto weights = given.state();
  for (const auto& [key, drawn] : model->state()) {
    auto& stored = weights[key];
    if (drawn.dim() > 0 && drawn.size(0) == spec.classes && stored.size(0) == classes &&
        classes != spec.classes)
      stored = drawn;
  }
  if (classes != spec.classes)
    notice(c10::str(file, " is for ", classes, " classes and the data has ", spec.classes,
                    ", so the last layer starts anew"));
  io::load_state(*model, weights, file);
  return model;
}

std::shared_ptr<nn::Model> drawn_anew(Recipe& recipe, const std::shared_ptr<nn::Network>& given,
                                      const data::Dataset& train, const train::Checkpoint& state,
                                      at::Device device) {
  auto options = changed_options(recipe);
  at::Tensor program;
  if (!recipe.start.weights.empty()) {
    const auto resumed = parse_stored_recipe(state.recipe, recipe.output + "'s stored recipe");
    if (recipe.arch.empty()) recipe.arch = resumed.arch;
    if (!states_normalisation(recipe)) recipe.normalisation = resumed.normalisation;
    if (!recipe.channels) recipe.channels = resumed.channels;
    options.merge(resumed.architecture.fields.values());
    if (state.model.contains("program")) program = state.model.at("program");
    if (nn::registered_name(recipe.arch) == io::kScriptArch && !recipe.start.trust)
      refuse(recipe.output, " holds TorchScript, a program; allow it with model.trust");
  }
  const auto sizes = train.image_sizes();
  return nn::make_model({recipe.arch.empty() ? "preact-resnet-18" : recipe.arch, train.classes(),
                         recipe.channels.value_or(sizes[0]), sizes[1], sizes[2],
                         recipe.normalisation, options, program,
                         at::TensorOptions(device).dtype(at::kFloat), given});
}

/// Whether a network of the user's own does the recipe's normalisation itself. A run that has begun
/// with both goes on so.
bool normalises_twice(const Recipe& recipe, nn::Model& model, const data::Dataset& train,
                      const train::Checkpoint& state, at::Device device) {
  const auto* wrapper = dynamic_cast<nn::NetworkModel*>(&model);
  if (!wrapper || !states_normalisation(recipe) || model.spec().program.defined()) return false;
  if (!state.model.empty() &&
      states_normalisation(parse_stored_recipe(state.recipe, recipe.output)))
    return false;
  model.to(device);
  const auto images =
      data::as_floats(train.with_channels(model.spec().channels).fetch(0, 2)).to(device);
  return io::does_normalisation(wrapper->network(), images, recipe.normalisation, "the model",
                                "leave model.mean and model.std out of the recipe");
}

}  // namespace

std::shared_ptr<nn::Model> initial_model(Recipe& recipe, const std::shared_ptr<nn::Network>& given,
                                         const data::Dataset& train, const train::Checkpoint& state,
                                         at::Device device) {
  seed_generators(recipe.seed);
  if (given) {
    recipe.arch = kGiven;
    recipe.architecture = {};
  } else if (recipe.arch == kGiven) {
    refuse("this recipe's model was given by a program, which has to give it again");
  }
  const auto registered = std::dynamic_pointer_cast<nn::Model>(given);
  std::shared_ptr<nn::Model> model;
  if (registered && recipe.start.weights.empty() &&
      nn::models().contains(nn::registered_name(registered->spec().arch))) {
    if (states_normalisation(recipe))
      io::check_same_normalisation(registered->spec().normalisation, recipe.normalisation,
                                   "the given model", "the recipe says");
    model = fitted_to(train, *registered, "the given model");
  } else if (!recipe.start.weights.empty() && state.model.empty()) {
    model =
        fitted_to(train, *open_weights(recipe, given, train, device).model, recipe.start.weights);
  } else {
    auto network = given;
    if (given) {
      network = std::const_pointer_cast<nn::Network>(
          io::network_for(state.model, given, train.classes()));
      if (network != given && state.model.empty())
        notice(c10::str("the data has ", train.classes(),
                        " classes, so the model's last layer starts anew"));
    }
    model = drawn_anew(recipe, network, train, state, device);
    if (normalises_twice(recipe, *model, train, state, device)) {
      recipe.normalisation = {};
      model = drawn_anew(recipe, network, train, state, device);
    }
    if (given) io::load_state(*model, network->state(), "the given model");
  }
  model->to(device);

  const auto& spec = model->spec();
  recipe.arch = spec.arch;
  recipe.architecture = train::blueprint_of(nn::models(), nn::registered_name(spec.arch));
  recipe.architecture.fields.assign(spec.options, spec.arch);
  if (!states_normalisation(recipe)) recipe.normalisation = spec.normalisation;
  if (recipe.channels || spec.channels != train.image_sizes()[0]) recipe.channels = spec.channels;
  return model;
}

}  // namespace temper::engine
