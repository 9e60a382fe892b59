#include <temper/io/open_model.h>
#include <temper/train/initial_model.h>

#include <ATen/ATen.h>

namespace temper::train {
namespace {

std::shared_ptr<nn::Model> open_weights(const Recipe& recipe, const data::Dataset& train) {
  io::ModelRequest request{.path = recipe.start.weights,
                           .arch = recipe.arch,
                           .zoo = recipe.start.zoo,
                           .norm = recipe.norm == Norm::l2 ? "l2" : "linf",
                           .pick = recipe.start.pick,
                           .trust = recipe.start.trust,
                           .built_in = true,
                           .options = "model."};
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
  if (!recipe.start.weights.empty() && !resumed) {
    auto model = open_weights(recipe, train);
    recipe.arch = model->spec().arch;
    if (recipe.normalisation.mean.empty()) recipe.normalisation = model->spec().normalisation;
    return model;
  }
  if (!recipe.start.weights.empty()) {
    if (recipe.arch.empty()) recipe.arch = resumed->arch;
    if (recipe.normalisation.mean.empty()) recipe.normalisation = resumed->normalisation;
  }
  recipe.arch = recipe.arch.empty() ? "preact-resnet-18" : nn::tidy_arch(recipe.arch);
  const auto sizes = train.pixels.sizes();
  return nn::make_model(
      {recipe.arch, train.classes(), sizes[1], sizes[2], sizes[3], recipe.normalisation});
}

}  // namespace temper::train
