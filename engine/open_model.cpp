#include <temper/core/notice.h>
#include <temper/core/plugin.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/engine/generator_lease.h>
#include <temper/engine/open_model.h>
#include <temper/engine/recipe_reader.h>
#include <temper/engine/run_signature.h>
#include <temper/io/digest.h>
#include <temper/io/formats/json.h>
#include <temper/io/model_kind.h>
#include <temper/io/weights.h>

namespace temper::engine {

std::optional<Recipe> recipe_of_run(const io::Path& model, bool with_data, bool trust) {
  const auto folder = is_directory(model) ? model : model.parent_path();
  const auto file = folder / "recipe.toml";
  const bool in_run =
      model.filename() == "best.safetensors" || model.filename() == "last.safetensors";
  if (!is_directory(model) && !(in_run && exists(file))) return std::nullopt;
  if (!exists(file)) refuse(model.string(), " is a folder, but not a run's: it has no recipe.toml");
  auto run = read_recipe_to_evaluate(file);
  const bool needed =
      (run.arch != kGiven && !nn::models().contains(nn::registered_name(run.arch))) ||
      (trust && !norms().contains(run.norm)) ||
      (with_data && run.data.name != kGiven && !data::sources().contains(run.data.name));
  if (!needed || run.plugins.empty()) return run;
  if (!trust) {
    refuse("this run needs ", join(run.plugins, " and "),
           "; a plugin is a program that can do anything on this machine, so allow it with "
           "--trust, or name your own copy with --plugin");
  }
  for (const auto& plugin : run.plugins) load_plugin(plugin);
  return read_recipe_to_evaluate(file);
}

io::OpenedModel open_model(io::ModelRequest request, const at::Tensor& images) {
  const GeneratorLease for_initial_weights;
  const WarningCollector warnings;
  const auto run = recipe_of_run(request.path, false, request.trust);
  if (is_directory(request.path)) request.path /= "best.safetensors";
  auto opened = io::open_model(request, images);
  check_stated_logits(opened);
  opened.warnings = warnings.texts;
  if (!run) return opened;
  if (!opened.spec.normalisation.per_image)
    io::check_same_normalisation(opened.spec.normalisation, run->normalisation, request.path,
                                 "its recipe says");
  if (data::is_of_image_files(run->data.name))
    opened.preprocessing = data::preprocessing_among(run->source.fields.values());
  opened.name = run->name;
  opened.norm = run->norm;
  opened.eps = run->eps;
  return opened;
}

io::OpenedModel open_model(const io::ModelRequest& request, at::Device device) {
  std::vector<int64_t> sizes{3, 32, 32};
  if (io::is_on_hub(request.path)) sizes = {3, 224, 224};
  if (const auto file =
          is_directory(request.path) ? request.path / "best.safetensors" : request.path;
      exists(file)) {
    const auto bytes = io::read_file(file);
    auto metadata = io::model_kind(bytes, file) == io::ModelKind::safetensors
                        ? io::parse_safetensors(bytes, file).metadata
                        : io::Safetensors().metadata;
    if (metadata.contains(io::kFormatKey) && metadata.contains("input"))
      io::Json::parse(metadata["input"]).get_to(sizes);
  }
  return engine::open_model(
      request, at::zeros(sizes, at::TensorOptions(device).dtype(at::kFloat)).unsqueeze(0));
}

io::OpenedModel as_opened(const nn::Classifier& model, const std::string& name) {
  io::OpenedModel opened{
      model, std::dynamic_pointer_cast<nn::Model>(model.network()), {.arch = kGiven, .classes = 0}};
  if (opened.model) opened.spec = opened.model->spec();
  opened.sha256 = io::sha256({io::safetensors_bytes({model.network()->state()})});
  opened.path = name;
  return opened;
}

}  // namespace temper::engine
