#include <temper/io/open_model.h>
#include <temper/train/initial_model.h>

#include <ATen/ATen.h>

namespace temper::train {
namespace {

/// The architecture's options that the recipe has moved from their defaults.
OptionTexts changed_options(const Recipe& recipe) {
  auto options = recipe.architecture.fields.texts();
  if (options.empty()) return options;
  const auto usual = nn::models().find(nn::registered_name(recipe.arch)).fields.texts();
  std::erase_if(options, [&](const auto& option) {
    return usual.contains(option.first) && usual.at(option.first) == option.second;
  });
  return options;
}

std::shared_ptr<nn::Model> described_in(Recipe& recipe, std::shared_ptr<nn::Model> model) {
  const auto& spec = model->spec();
  recipe.arch = spec.arch;
  recipe.architecture = nn::models().find(nn::registered_name(spec.arch), spec.options);
  if (recipe.normalisation.mean.empty()) recipe.normalisation = spec.normalisation;
  return model;
}

std::shared_ptr<nn::Model> open_weights(const Recipe& recipe, const data::Dataset& train) {
  io::ModelRequest request{.path = recipe.start.weights,
                           .arch = recipe.arch,
                           .zoo = recipe.start.zoo,
                           .norm = recipe.norm == Norm::l2 ? "l2" : "linf",
                           .pick = recipe.start.pick,
                           .trust = recipe.start.trust,
                           .built_in = true,
                           .options = "model.",
                           .arch_options = changed_options(recipe)};
  if (is_directory(request.path)) request.path /= "best.safetensors";
  if (!recipe.normalisation.mean.empty()) request.normalisation = recipe.normalisation;
  const auto opened = io::open_model(request, train.pixels.narrow(0, 0, 1) / 255);
  const auto& spec = opened.spec;
  if (spec.classes != train.classes() || spec.channels != train.pixels.size(1)) {
    refuse(request.path.string(), " is for ", spec.classes, " classes and ", spec.channels,
           " channels, but the data has ", train.classes(), " and ", train.pixels.size(1));
  }
  if (spec.normalisation.per_image)
    refuse(request.path.string(), " normalises each image by itself, which a recipe cannot say");
  return opened.model;
}

}  // namespace

std::shared_ptr<nn::Model> initial_model(Recipe& recipe, const data::Dataset& train,
                                         const std::optional<Recipe>& resumed) {
  at::manual_seed(recipe.seed);
  if (!recipe.start.weights.empty() && !resumed)
    return described_in(recipe, open_weights(recipe, train));
  auto options = changed_options(recipe);
  if (!recipe.start.weights.empty()) {
    if (recipe.arch.empty()) recipe.arch = resumed->arch;
    if (recipe.normalisation.mean.empty()) recipe.normalisation = resumed->normalisation;
    options.merge(resumed->architecture.fields.texts());
  }
  const auto sizes = train.pixels.sizes();
  return described_in(
      recipe,
      nn::make_model({recipe.arch.empty() ? "preact-resnet-18" : recipe.arch, train.classes(),
                      sizes[1], sizes[2], sizes[3], recipe.normalisation, options}));
}

}  // namespace temper::train
