#include <temper/core/plugin.h>
#include <temper/data/source.h>
#include <temper/eval/subject.h>

#include <toml++/toml.h>

namespace temper::eval {
namespace {

double number_in(toml::node_view<const toml::node> value) {
  const auto text = value.value_exact<std::string>();
  return (text ? parse_number(*text) : value.value<double>()).value();
}

std::vector<double> numbers_in(const toml::array* list) {
  std::vector<double> numbers;
  for (size_t i = 0; list && i < list->size(); ++i)
    numbers.push_back(number_in(toml::node_view((*list)[i])));
  return numbers;
}

std::string text_of(const toml::node& value) {
  if (value.is_string()) return value.value_or("");
  if (value.is_floating_point()) return number_text(value.value_or(0.0));
  std::vector<std::string> words;
  if (value.is_array()) {
    for (const auto& item : *value.as_array()) words.push_back(text_of(item));
    return join(words, ",");
  }
  return value.is_boolean() ? (value.value_or(false) ? "true" : "false")
                            : std::to_string(value.value_or(int64_t{0}));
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
    RunRecipe run{
        word("data.name"),
        word("data.path"),
        {word("threat.norm") == "l2" ? Norm::l2 : Norm::linf, number_in(recipe["threat"]["eps"])},
        {numbers_in(recipe.at_path("model.mean").as_array()),
         numbers_in(recipe.at_path("model.std").as_array())}};
    for (const auto& [key, value] : *recipe["data"].as_table())
      run.data_keys[std::string(key)] = text_of(value);
    if (const auto* plugins = recipe["plugins"].as_array())
      std::ranges::transform(*plugins, std::back_inserter(run.plugins), text_of);
    run.arch = recipe.at_path("model.arch").value_or("");
    return run;
  } catch (const std::exception&) {
    refuse(file.string(),
           " is not a resolved recipe as train-robust writes it; name the weights file elsewhere "
           "instead");
  }
}

void RunRecipe::load_plugins(bool with_data, bool trust) const {
  const bool needed = !nn::models().contains(nn::registered_name(arch)) ||
                      (with_data && !data::sources().contains(data_name));
  if (!needed || plugins.empty()) return;
  if (!trust) {
    refuse("this run needs ", join(plugins, " and "),
           "; a plugin is a program that can do anything on this machine, so allow it with "
           "--trust, or name your own copy with --plugin");
  }
  for (const auto& plugin : plugins) load_plugin(plugin);
}

Subject Subject::load(io::ModelRequest request, const at::Tensor& images) {
  const auto run = RunRecipe::of(request.path);
  if (is_directory(request.path)) request.path /= "best.safetensors";
  const auto opened = io::open_model(request, images);
  const auto& normalisation = opened.spec.normalisation;
  if (run && !normalisation.per_image) {
    io::check_same_normalisation(normalisation, run->normalisation, request.path,
                                 "its recipe says");
  }
  return described(opened, request);
}

Subject Subject::described(const io::OpenedModel& opened, const io::ModelRequest& request) {
  const auto& normalisation = opened.spec.normalisation;
  Json description{{"path", request.path.string()},
                   {"arch", opened.spec.arch},
                   {"mean", normalisation.mean},
                   {"std", normalisation.std},
                   {"sha256", opened.sha256}};
  if (normalisation.per_image) description["per_image"] = true;
  if (!opened.spec.options.empty()) description["options"] = opened.spec.options;
  if (!request.pick.empty()) description["pick"] = request.pick;
  if (opened.published) description["zoo"] = opened.published->name;
  if (request.resize) description["resize"] = *request.resize;
  return {opened, description};
}

}  // namespace temper::eval
