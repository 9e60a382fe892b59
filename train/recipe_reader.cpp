#include <temper/core/notice.h>
#include <temper/train/recipe_reader.h>
#include <temper/train/toml_fields.h>

namespace temper::train {
namespace {

constexpr const char* kOverrideFlag = "--set ";

/// One key of the recipe, as the file or a flag gave it.
struct Given {
  std::string key;
  std::string where;
  /// From the file.
  const toml::node* value = nullptr;
  /// From a flag, where quotes are optional.
  std::string text = {};
};

void collect(const toml::table& table, const std::string& name, const io::Path& file,
             std::vector<Given>& all) {
  for (const auto& [key, value] : table) {
    const auto* inner = value.as_table();
    if (inner && name.empty()) {
      collect(*inner, std::string(key.str()), file, all);
    } else {
      all.push_back(
          {dotted(name, key), c10::str(file.string(), ":", key.source().begin.line), &value});
    }
  }
}

Given parse_override(const std::string& flag) {
  const auto equals = flag.find('=');
  if (equals == std::string::npos)
    refuse(kOverrideFlag, flag, ": write KEY=VALUE, as in optimizer.lr=0.05");
  auto key = flag.substr(0, equals);
  std::erase(key, ' ');
  return {key, kOverrideFlag + flag, nullptr,
          flag.substr(std::min(flag.find_first_not_of(' ', equals + 1), flag.size()))};
}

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

  Recipe read(const io::Path& file) {
    select("attack", recipe_.attack);
    select("defense", recipe_.defense);
    select("optimizer", recipe_.optimizer);
    for (const Given& given : given_) apply(given);
    if (recipe_.data.path.empty())
      refuse(file.string(), ": 'data.path' is missing; it names the dataset's folder");
    resolve_path("data.path", recipe_.data.path, file);
    if (!recipe_.start.weights.empty()) resolve_path("model.weights", recipe_.start.weights, file);
    check_together();
    return recipe_;
  }

 private:
  std::map<std::string, Field> fields() {
    std::map<std::string, Field> result;
    for (const auto& [table, listed] : recipe_.tables()) {
      for (const Field& field : listed.list()) result.emplace(dotted(table, field.name), field);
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

  static void blame(const Given* given, const std::function<void()>& action) {
    try {
      action();
    } catch (const InputError& error) {
      refuse(given ? given->where + ": " : "", error.what());
    }
  }
  void blame(const std::string& start, const std::function<void()>& action) const {
    blame(last(start), action);
  }

  void apply(const Given& given) {
    blame(&given, [&] {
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

  /// A flag that names another component also retires the file's options for the former one.
  template <class Chosen>
  void select(const std::string& table, Chosen& component) {
    const auto name_key = table + ".name";
    for (const Given& given : std::vector(given_)) {
      if (given.key != name_key) continue;
      const auto former = fields();
      apply(given);
      blame(&given, [&] { component.select(); });
      if (given.value) continue;
      const auto current = fields();
      std::erase_if(given_, [&](const Given& other) {
        const bool retired =
            other.value && former.contains(other.key) && !current.contains(other.key);
        if (retired)
          notice(c10::str(other.where, ": '", other.key, "' does not apply to ", component.name));
        return retired;
      });
    }
    std::erase_if(given_, [&](const Given& given) { return given.key == name_key; });
  }

  /// A relative path in a file may start at that file's folder or at the working one.
  void resolve_path(const std::string& key, std::string& value, const io::Path& file) const {
    auto path = io::expand_home(value);
    const auto beside = file.parent_path() / path;
    if (last(key)->value && exists(beside)) {
      if (exists(path) && !equivalent(path, beside)) {
        refuse(last(key)->where, ": '", key, "' could be ", absolute(beside).string(), " or ",
               absolute(path).string(), "; give it in full");
      }
      path = beside;
    }
    value = absolute(path).lexically_normal();
  }

  void check_together() {
    blame("threat.eps", [&] { recipe_.eps = recipe_.threat().eps(); });
    blame(last("attack.step_size") ? "attack.step_size" : "attack.",
          [&] { recipe_.attack.blueprint.build(recipe_.threat()); });
    blame("optimizer.", [&] { recipe_.optimizer.blueprint.build({}); });
    const auto& mean = recipe_.normalisation.mean;
    blame(mean.empty() ? "model.std" : "model.mean", [&] {
      if (mean.empty() != recipe_.normalisation.std.empty())
        refuse("'model.mean' and 'model.std' go together");
    });
    blame("model.", [&] {
      if (!recipe_.start.weights.empty() || (recipe_.start.pick + recipe_.start.zoo).empty())
        return;
      refuse("'model.pick' and 'model.zoo' describe 'model.weights', which is missing");
    });

    const auto& schedule = recipe_.schedule;
    const bool stepped = schedule.shape == Schedule::Shape::step;
    blame("optimizer.schedule", [&] {
      if (stepped && schedule.milestones.empty())
        refuse("the step schedule needs 'optimizer.milestones'");
    });
    blame("optimizer.milestones", [&] {
      if (stepped || schedule.milestones.empty() || last("optimizer.schedule")) return;
      refuse("'optimizer.milestones' needs schedule = \"step\"");
    });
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
  toml::table document;
  try {
    document = toml::parse(text);
  } catch (const toml::parse_error& error) {
    const bool fraction = error.description().find("'/'") != std::string_view::npos;
    refuse(file.string(), ":", error.source().begin.line, ": ", error.description(),
           fraction ? "; fractions and paths go in quotes, as in \"8/255\"" : "");
  }
  std::vector<Given> given;
  collect(document, "", file, given);
  std::ranges::stable_sort(given, {},
                           [](const Given& item) { return item.value->source().begin.line; });
  std::ranges::transform(overrides, std::back_inserter(given), parse_override);
  return RecipeReader(std::move(given)).read(file);
}

}  // namespace temper::train
