#include <temper/eval/subject.h>
#include <temper/io/digest.h>
#include <temper/io/weights.h>

#include <fmt/ranges.h>
#include <toml++/toml.h>

namespace temper::eval {
namespace {

double number_in(const toml::node& value) {
  const auto text = value.value_exact<std::string>();
  return (text ? parse_number(*text) : value.value<double>()).value();
}

std::vector<double> numbers_in(const toml::array* list) {
  std::vector<double> numbers;
  for (size_t i = 0; list && i < list->size(); ++i) numbers.push_back(number_in((*list)[i]));
  return numbers;
}

std::string text_of(const nn::Normalisation& normalisation) {
  if (normalisation.mean.empty()) return "no normalisation";
  return fmt::format("mean {} and std {}", normalisation.mean, normalisation.std);
}

void check_same(const nn::Normalisation& stored, const nn::Normalisation& stated,
                const io::Path& file, const char* by) {
  if (stored == stated) return;
  refuse(file.string(), " is stored with ", text_of(stored), ", but ", by, " ", text_of(stated));
}

io::LoadedModel load_own(const ModelRequest& request, const io::Safetensors& content,
                         const io::Path& file) {
  auto loaded = io::load_model(content, file);
  const auto& spec = loaded.model->spec();
  if (!request.arch.empty() && nn::tidy_arch(request.arch) != spec.arch) {
    refuse(file.string(), " holds a ", spec.arch, ", but ", request.flags, "arch says ",
           request.arch);
  }
  if (request.normalisation)
    check_same(spec.normalisation, *request.normalisation, file, "the flags say");
  if (is_directory(request.path)) {
    check_same(spec.normalisation, RunRecipe::of(request.path).value().normalisation, file,
               "its recipe says");
  }
  return loaded;
}

io::LoadedModel load_foreign(const ModelRequest& request, const io::Tensors& tensors,
                             const at::Tensor& sample) {
  const auto file = request.path.string();
  if (request.arch.empty())
    refuse(file, " does not name its architecture; give it with ", request.flags, "arch");
  if (!request.normalisation) {
    refuse(file, " does not say how its input is normalised; give ", request.flags, "mean and ",
           request.flags, "std, or ", request.flags, "no-normalize");
  }
  nn::ModelSpec spec{request.arch,          10, sample.size(1), sample.size(2), sample.size(3),
                     *request.normalisation};
  for (const auto& [key, tensor] : tensors) {
    if (key == "conv1.weight" && tensor.dim() == 4) spec.channels = tensor.size(1);
    if (key == "fc.bias" || key == "linear.bias" || key == "fc2.bias")
      spec.classes = tensor.numel();
  }
  const auto model = nn::make_model(spec);
  io::load_state(*model, tensors, file);
  model->eval();
  return {model, {}};
}

}  // namespace

std::optional<RunRecipe> RunRecipe::of(const io::Path& model) {
  const auto folder = is_directory(model) ? model : model.parent_path();
  const auto file = folder / "recipe.toml";
  const bool in_run =
      model.filename() == "best.safetensors" || model.filename() == "last.safetensors";
  if (!is_directory(model) && !(in_run && exists(file))) return std::nullopt;
  if (!exists(file)) refuse(model.string(), " is a folder, but not a run's: it has no recipe.toml");
  const auto text = io::read_file(file);
  try {
    const auto recipe = toml::parse(text);
    const auto word = [&](const char* key) {
      return recipe.at_path(key).value<std::string>().value();
    };
    return RunRecipe{word("data.name"),
                     word("data.path"),
                     {word("threat.norm") == "l2" ? Norm::l2 : Norm::linf,
                      number_in(recipe.at("threat").as_table()->at("eps"))},
                     {numbers_in(recipe.at_path("model.mean").as_array()),
                      numbers_in(recipe.at_path("model.std").as_array())}};
  } catch (const std::exception&) {
    refuse(file.string(),
           " is not a resolved recipe as train-robust writes it; name the weights file elsewhere "
           "instead");
  }
}

Subject Subject::load(const ModelRequest& request, const at::Tensor& sample) {
  const auto file = is_directory(request.path) ? request.path / "best.safetensors" : request.path;
  const auto bytes = io::read_file(file);
  const auto content = io::parse_safetensors(bytes, file);
  const auto [model, class_names] = content.metadata.contains(io::kFormatKey)
                                        ? load_own(request, content, file)
                                        : load_foreign(request, content.tensors, sample);
  model->to(sample.device());
  if (sample.scalar_type() != at::kFloat) model->to(sample.scalar_type());
  const auto& spec = model->spec();
  return {model,
          spec.classes,
          spec.channels,
          class_names,
          {{"path", file.string()},
           {"arch", spec.arch},
           {"mean", spec.normalisation.mean},
           {"std", spec.normalisation.std},
           {"sha256", io::sha256({bytes})}}};
}

}  // namespace temper::eval
