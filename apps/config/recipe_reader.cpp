#include <temper/apps/config/recipe_files.h>
#include <temper/apps/config/recipe_reader.h>
#include <temper/apps/config/recipe_rules.h>
#include <temper/apps/config/toml_fields.h>
#include <temper/core/notice.h>
#include <temper/core/plugin.h>
#include <temper/data/sources/download.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/transforms/preprocessing.h>

namespace temper::apps {
namespace {

void assign_text(const Field& field, const Given& given) {
  toml::table parsed{{"value", given.text}};
  const bool quoted = given.text.starts_with('"') || given.text.starts_with('\'');
  if (quoted || !std::holds_alternative<std::string*>(field.target)) {
    try {
      parsed = toml::parse("value = " + given.text);
    } catch (const toml::parse_error&) {  // NOLINT(bugprone-empty-catch): a bare word or fraction
    }
  }
  assign(field, parsed.at("value"), given.key);
}

class RecipeReader {
 public:
  explicit RecipeReader(std::vector<Given> given) : given_(std::move(given)) {}

  Recipe read(const io::Path& file, bool as_typed) {
    read_plugins(as_typed);
    select("attack.name", [&] { recipe_.attack.select(); });
    const int defense_layer = last("defense.name") ? last("defense.name")->layer : 0;
    select("defense.name", [&] { recipe_.defense.select(); });
    select("optimizer.name", [&] { recipe_.optimizer.select(); });
    select("model.arch", [&] {
      recipe_.architecture = {};
      if (!recipe_.arch.empty())
        recipe_.architecture = nn::models().find(nn::registered_name(recipe_.arch));
    });
    read_data_path(file);
    for (const Given& given : given_) apply(given);
    resolve_path("model.weights", recipe_.start.weights);
    resolve_path("data.extra", recipe_.data.extra);
    if (data::is_of_image_files(recipe_.data.name)) {
      auto& list = *std::get<std::string*>(recipe_.source.fields.find("list")->target);
      if (list != "robustbench") resolve_path("data.list", list);
    }
    check_together(recipe_,
                   [&](const std::string& start) { return last(start) ? last(start)->where : ""; });
    recipe_.norm = plain_name(recipe_.norm);
    recipe_.eps = recipe_.threat().eps();
    if (as_typed && last("attack.") && last("attack.")->layer >= defense_layer &&
        !recipe_.build_defense()->uses_attack())
      notice(
          c10::str(last("attack.")->where, ": ", recipe_.defense.name, " does not use [attack]"));
    return recipe_;
  }

  Recipe read_to_evaluate() {
    for (const Given& given : given_) {
      const auto table = given.key.substr(0, given.key.find('.'));
      const bool needed =
          table == "plugins" || table == "data" || table == "model" || table == "threat";
      if (needed && fields().contains(given.key)) apply(given);
      if (given.key == "data.name" && data::sources().contains(recipe_.data.name))
        recipe_.source = data::sources().find(recipe_.data.name);
    }
    return recipe_;
  }

 private:
  std::map<std::string, Field> fields() {
    std::map<std::string, Field> result;
    for (const auto& [table, listed] : recipe_.tables()) {
      for (const Field& field : listed.list()) {
        if (result.emplace(dotted(table, field.name), field).second) continue;
        refuse("a plugin has an option '", field.name, "', but [", table,
               "] has that key already; give it another name");
      }
    }
    return result;
  }

  /// The last place where a key that begins like this was given.
  const Given* last(const std::string& start) const {
    const auto found = std::find_if(given_.rbegin(), given_.rend(), [&](const Given& given) {
      return given.key.starts_with(start);
    });
    return found == given_.rend() ? nullptr : &*found;
  }

  static void blame(const Given& given, const std::function<void()>& action) {
    try {
      action();
    } catch (const InputError& error) {
      refuse(given.where, ": ", error.what());
    }
  }

  void apply(const Given& given) {
    blame(given, [&] {
      const auto known = fields();
      const auto field = known.find(given.key);
      if (field == known.end()) refuse("unknown key '", given.key, "'; ", advice(given.key, known));
      given.value ? assign(field->second, *given.value, given.key)
                  : assign_text(field->second, given);
    });
  }

  static std::string advice(const std::string& key, const std::map<std::string, Field>& known) {
    const auto dot = key.find('.');
    const auto table = dot == std::string::npos ? "" : key.substr(0, dot);
    const auto name = key.substr(dot + 1);
    std::vector<std::string> siblings;
    std::vector<std::string> namesakes;
    std::vector<std::string> tables;
    for (const auto& [other, field] : known) {
      if (other == dotted(table, field.name)) siblings.push_back(field.name);
      if (field.name == name) namesakes.push_back("'" + other + "'");
      const auto other_table = other.substr(0, other.find('.'));
      if (other_table != other && (tables.empty() || tables.back() != other_table))
        tables.push_back(other_table);
    }
    if (siblings.empty()) return "there is no table [" + table + "]; " + suggest(table, tables);
    if (table.empty() && std::ranges::count(tables, name) > 0)
      return "it is a table, written [" + name + "]";
    return namesakes.empty() ? suggest(name, siblings)
                             : "did you mean " + join(namesakes, " or ") + "?";
  }

  /// Each place where a key was given, for the caller to apply ahead of the others.
  std::vector<Given> take(const std::string& key) {
    std::vector<Given> taken;
    std::ranges::copy_if(given_, std::back_inserter(taken),
                         [&](const Given& given) { return given.key == key; });
    std::erase_if(given_, [&](const Given& given) { return given.key == key; });
    return taken;
  }

  void read_plugins(bool load) {
    for (const Given& given : take("plugins")) {
      apply(given);
      for (auto& plugin : recipe_.plugins) plugin = resolved_path(plugin, given);
    }
    if (load) std::ranges::for_each(recipe_.plugins, load_plugin);
  }

  /// Naming another component also retires the options that earlier files gave the former one.
  void select(const std::string& name_key, const std::function<void()>& choose) {
    for (const Given& given : take(name_key)) {
      const auto former = fields();
      apply(given);
      blame(given, choose);
      const auto current = fields();
      std::erase_if(given_, [&](const Given& other) {
        const bool retired =
            other.layer < given.layer && former.contains(other.key) && !current.contains(other.key);
        if (retired && !given.value)
          notice(c10::str(other.where, ": '", other.key, "' does not apply to ", given.text));
        return retired;
      });
    }
  }

  void read_data_path(const io::Path& file) {
    auto& wanted = recipe_.data;
    select("data.name", [&] {
      recipe_.source = {};
      if (!wanted.name.empty()) recipe_.source = data::sources().find(wanted.name);
    });
    for (const Given& given : take("data.path")) {
      apply(given);
      if (!wanted.path.empty()) wanted.path = resolved_path(wanted.path, given);
    }
    if (wanted.path.empty() && wanted.name.empty())
      refuse(file.string(), ": 'data.path' is missing; it names the dataset's folder");
    if (wanted.path.empty()) wanted.path = data::usual_folder();
    // Without a name, a dataset's own option is known only once the dataset has been found.
    const auto known = fields();
    const auto stray = std::ranges::find_if(given_, [&](const Given& given) {
      return given.key.starts_with("data.") && !known.contains(given.key);
    });
    if (!wanted.name.empty() || stray == given_.end()) return;
    const auto has_it = [&](const std::string& name) {
      return data::sources().find(name).fields.contains(
          stray->key.substr(stray->key.find('.') + 1));
    };
    if (std::ranges::none_of(data::sources().names(), has_it)) return;
    wanted.name = data::holds_images(wanted.path) && last("data.list")
                      ? "folders"
                      : data::locate("", wanted.path).name;
    recipe_.source = data::sources().find(wanted.name);
  }

  void resolve_path(const std::string& key, std::string& value) const {
    const auto given = std::find_if(given_.rbegin(), given_.rend(),
                                    [&](const Given& each) { return each.key == key; });
    if (!value.empty()) value = resolved_path(value, *given);
  }

  std::vector<Given> given_;
  Recipe recipe_;
};

}  // namespace

Recipe read_recipe(const io::Path& file, const std::vector<std::string>& overrides) {
  return parse_recipe(io::read_file(file), file, overrides);
}

Recipe parse_recipe(std::string_view text, const io::Path& file,
                    const std::vector<std::string>& overrides) {
  const RecipeFiles files(text, file, overrides);
  return RecipeReader(files.keys()).read(file, /*as_typed=*/true);
}

Recipe parse_resolved_recipe(std::string_view text, const io::Path& file) {
  const RecipeFiles files(text, file, {});
  auto recipe = RecipeReader(files.keys()).read(file, /*as_typed=*/false);
  recipe.autotune = recipe.autotune.value_or(false);  // runs from before the key timed nothing
  // Runs from before `stream` decoded all images at once, with OpenCV.
  if (data::is_of_image_files(recipe.data.name) &&
      !recipe.source.fields.texts().contains("stream")) {
    recipe.source.fields.set("stream", false);
    recipe.source.fields.set("pillow_cmyk", false);
  }
  return recipe;
}

Recipe read_recipe_to_evaluate(const io::Path& file) {
  const RecipeFiles files(io::read_file(file), file, {});
  auto recipe = RecipeReader(files.keys()).read_to_evaluate();
  if (recipe.data.name.empty() || !recipe.eps) {
    refuse(file.string(),
           " is not a resolved recipe as train-robust writes it; name the weights file elsewhere "
           "instead");
  }
  return recipe;
}

}  // namespace temper::apps
