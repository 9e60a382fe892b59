#include <temper/core/notice.h>
#include <temper/core/plugin.h>
#include <temper/data/sources/download.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/engine/recipe_files.h>
#include <temper/engine/recipe_reader.h>
#include <temper/engine/recipe_rules.h>

namespace temper::engine {
namespace {

using train::blueprint_of;
using train::dotted;

class RecipeReader {
 public:
  explicit RecipeReader(std::vector<RecipeKey> given) : given_(std::move(given)) {}

  Recipe read(bool as_typed) {
    read_plugins(as_typed);
    select("attack.name", [&] { recipe_.attack.select(); });
    const int defense_layer = last("defense.name") ? last("defense.name")->layer : 0;
    select_component("defense", recipe_.defense, train::kPython);
    select_component("optimizer", recipe_.optimizer, kGiven);
    select("model.arch", [&] {
      recipe_.architecture = {};
      if (!recipe_.arch.empty())
        recipe_.architecture = blueprint_of(nn::models(), nn::registered_name(recipe_.arch));
    });
    select("data.augmentations", [&] { recipe_.select_augmentations(); });
    read_data_path();
    for (const RecipeKey& given : given_) apply(given);
    resolve_path("model.weights", recipe_.start.weights);
    resolve_path("data.extra", recipe_.data.extra);
    if (auto list = texts_of(recipe_.source.fields.values())["list"];
        data::is_of_image_files(recipe_.data.name) && list != "robustbench") {
      resolve_path("data.list", list);
      recipe_.source.fields.assign({{"list", list}}, "data");
    }

    // A defense that a program gives cannot be built yet, and training checks the recipe again.
    const bool is_whole = as_typed && recipe_.defense.name != kGiven && !recipe_.defense.is_open;
    if (is_whole)
      check_together(
          recipe_, [&](const std::string& start) { return last(start) ? last(start)->where : ""; });
    recipe_.norm = plain_name(recipe_.norm);
    recipe_.eps = recipe_.threat().eps();
    if (is_whole && last("attack.") && last("attack.")->layer >= defense_layer &&
        !recipe_.build_defense()->uses_attack())
      notice(
          c10::str(last("attack.")->where, ": ", recipe_.defense.name, " does not use [attack]"));
    return recipe_;
  }

  Recipe read_to_evaluate() {
    for (const RecipeKey& given : given_) {
      const auto table = given.key.substr(0, given.key.find('.'));
      const bool needed = table == "name" || table == "plugins" || table == "data" ||
                          table == "model" || table == "threat" || given.key == "defense.name" ||
                          given.key == "defense.sigma";
      if (needed && fields().contains(given.key)) apply(given);
      if (given.key == "data.name" && data::sources().contains(recipe_.data.name))
        recipe_.source = data::sources().find(recipe_.data.name);
      if (given.key == "defense.name" && defenses::defenses().contains(recipe_.defense.name))
        recipe_.defense.blueprint = defenses::defenses().find(recipe_.defense.name);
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
  const RecipeKey* last(const std::string& start) const {
    const auto found = std::find_if(given_.rbegin(), given_.rend(), [&](const RecipeKey& given) {
      return given.key.starts_with(start);
    });
    return found == given_.rend() ? nullptr : &*found;
  }

  static void blame(const RecipeKey& given, const std::function<void()>& action) {
    try {
      action();
    } catch (const InputError& error) {
      refuse(given.where, ": ", error.what());
    }
  }

  void apply(const RecipeKey& given) {
    blame(given, [&] {
      auto known = fields();
      std::erase_if(known,
                    [&](const auto& item) { return item.second.is_internal && !given.is_stored; });
      const auto field = known.find(given.key);
      if (field == known.end()) refuse("unknown key '", given.key, "'; ", advice(given.key, known));
      field->second.assign(given.value, given.key);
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
  std::vector<RecipeKey> take(const std::string& key) {
    std::vector<RecipeKey> taken;
    std::ranges::copy_if(given_, std::back_inserter(taken),
                         [&](const RecipeKey& given) { return given.key == key; });
    std::erase_if(given_, [&](const RecipeKey& given) { return given.key == key; });
    return taken;
  }

  void read_plugins(bool load) {
    for (const RecipeKey& given : take("plugins")) {
      apply(given);
      for (auto& plugin : recipe_.plugins) plugin = resolved_path(plugin, given);
    }
    if (load) std::ranges::for_each(recipe_.plugins, load_plugin);
  }

  /// Naming another component also retires the options that earlier files gave the former one.
  void select(
      const std::string& name_key, const std::function<void()>& choose,
      const std::function<void()>& afterwards = [] {}) {
    for (const RecipeKey& given : take(name_key)) {
      const auto former = fields();
      apply(given);
      blame(given, choose);
      const auto current = fields();
      const auto is_retired = [&](const RecipeKey& other) {
        return other.layer < given.layer && former.contains(other.key) &&
               !current.contains(other.key);
      };
      for (const RecipeKey& other : given_) {
        if (is_retired(other) && given.file.empty() && last(other.key) == &other)
          notice(
              c10::str(other.where, ": '", other.key, "' does not apply to ", given.value.text()));
      }
      std::erase_if(given_, is_retired);
      afterwards();
    }
  }

  /// The component called `open_name` is a program's own, and takes any key of its table.
  void select_component(const std::string& table, auto& component, const std::string& open_name) {
    const auto choose = [&] {
      if (!component.is_open || component.name != open_name) component.select();
    };
    select(table + ".name", choose, [&] {
      if (component.name != open_name) return;
      auto options = component.blueprint.fields.values();
      const auto known = fields();
      for (const RecipeKey& given : given_) {
        if (given.key.starts_with(table + ".") && !known.contains(given.key))
          options[given.key.substr(table.size() + 1)] = given.value;
      }
      component.open(options);
    });
  }

  void read_data_path() {
    auto& wanted = recipe_.data;
    select("data.name", [&] {
      recipe_.source = {};
      if (!wanted.name.empty()) recipe_.source = blueprint_of(data::sources(), wanted.name);
    });
    for (const RecipeKey& given : take("data.path")) {
      apply(given);
      if (!wanted.path.empty()) wanted.path = resolved_path(wanted.path, given);
    }
    // A program may still give the dataset.
    if (wanted.name == kGiven || (wanted.path.empty() && wanted.name.empty())) return;
    if (wanted.path.empty()) wanted.path = data::usual_folder();
    // Without a name, a dataset's own option is known only once the dataset has been found.
    const auto known = fields();
    const auto stray = std::ranges::find_if(given_, [&](const RecipeKey& given) {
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
                                    [&](const RecipeKey& each) { return each.key == key; });
    if (!value.empty()) value = resolved_path(value, *given);
  }

  std::vector<RecipeKey> given_;
  Recipe recipe_;
};

}  // namespace

Recipe read_recipe(const io::Path& file, const Options& overrides) {
  return parse_recipe(io::read_file(file), file, overrides);
}

Recipe parse_recipe(std::string_view text, const io::Path& file, const Options& overrides) {
  return RecipeReader(recipe_keys(text, file, overrides)).read(/*as_typed=*/true);
}

Recipe parse_stored_recipe(std::string_view text, const io::Path& file) {
  return RecipeReader(recipe_keys(text, file, {}, /*is_from_run=*/true)).read(/*as_typed=*/false);
}

Recipe read_recipe_to_evaluate(const io::Path& file) {
  auto recipe = RecipeReader(recipe_keys(io::read_file(file), file, {}, /*is_from_run=*/true))
                    .read_to_evaluate();
  if (recipe.data.name.empty() || !recipe.eps) {
    refuse(file.string(),
           " is not a resolved recipe as train-robust writes it; name the weights file elsewhere "
           "instead");
  }
  return recipe;
}

}  // namespace temper::engine
