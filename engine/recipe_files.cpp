#include <temper/core/error.h>
#include <temper/engine/recipe_files.h>
#include <temper/store/migrate.h>
#include <temper/store/run_folder.h>
#include <temper/train/recipe_text.h>

#include <toml++/toml.h>

namespace temper::engine {
namespace {

toml::table parse_document(std::string_view text, const io::Path& file) {
  constexpr size_t kLongest = size_t{1} << 20;
  if (text.size() > kLongest) refuse(file.string(), " is beyond a recipe's limit of 1 MB");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    refuse(file.string(), " is in UTF-16; save it as UTF-8");
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const bool fraction = error.description().find("'/'") != std::string_view::npos;
    refuse(file.string(), ":", error.source().begin.line, ": ", error.description(),
           fraction ? "; fractions and paths go in quotes, as in \"8/255\"" : "");
  }
}

Value value_of(const toml::node& node, const std::string& where) {
  if (const auto* items = node.as_array()) {
    Value::List list;
    for (const auto& item : *items) list.push_back(value_of(item, where));
    return list;
  }
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* whole = node.as_integer()) return whole->get();
  if (const auto* number = node.as_floating_point()) return number->get();
  refuse(where, ": a value must be a number, true or false, text in quotes, or a list of those");
}

void add_table(const toml::table& table, const std::string& name, const io::Path& file,
               std::multimap<size_t, RecipeKey>& by_line) {
  for (const auto& [key, node] : table) {
    const auto where = c10::str(file.string(), ":", key.source().begin.line);
    if (const auto* inner = node.as_table()) {
      add_table(*inner, train::dotted(name, key), file, by_line);
    } else {
      by_line.emplace(key.source().begin.line,
                      RecipeKey{train::dotted(name, key), value_of(node, where), where, 0, file});
    }
  }
}

std::vector<RecipeKey> migrated(const std::vector<RecipeKey>& keys, const io::Path& file) {
  Options values;
  for (const auto& given : keys) values[given.key] = given.value;
  store::migrate_recipe(values);
  std::vector<RecipeKey> result;
  for (const auto& [key, value] : values) {
    const auto given = std::ranges::find(keys, key, &RecipeKey::key);
    result.push_back({key, value, given == keys.end() ? file.string() : given->where, 0, file});
  }
  return result;
}

/// `depth` counts the recipes that extend this one. Returns the number of layers so far.
int add_file(std::string_view text, const io::Path& file, bool is_from_run, int depth,
             std::vector<RecipeKey>& keys) {
  auto document = parse_document(text, file);
  int layer = 0;
  if (const auto* base = document.get("extends")) {
    const auto where = c10::str(file.string(), ":", base->source().begin.line);
    if (!base->is_string()) refuse(where, ": 'extends' needs the name of one recipe, in quotes");
    const auto path = file.parent_path() / io::expand_home(base->value_or(""));
    if (!is_regular_file(path))
      refuse(where, ": it extends ", path.string(), ", which does not exist");
    constexpr int kLongestChain = 16;
    if (depth + 1 == kLongestChain)
      refuse(where, ": recipes extend one another in a circle, or more than 16 deep");
    layer = add_file(io::read_file(path), path, false, depth + 1, keys);
    document.erase("extends");
  }
  std::multimap<size_t, RecipeKey> by_line;
  add_table(document, "", file, by_line);
  std::vector<RecipeKey> own;
  std::ranges::copy(std::views::values(by_line), std::back_inserter(own));
  if (store::is_recipe_of_format_1(text, is_from_run)) own = migrated(own, file);
  for (auto& given : own) {
    given.layer = layer;
    given.is_stored = is_from_run || store::is_stored_recipe(text);
    keys.push_back(std::move(given));
  }
  return layer + 1;
}

}  // namespace

std::vector<RecipeKey> recipe_keys(std::string_view text, const io::Path& file,
                                   const Options& overrides, bool is_from_run) {
  std::vector<RecipeKey> keys;
  const int layer = add_file(text, file, is_from_run, 0, keys);
  for (const auto& [key, value] : overrides)
    keys.push_back({key, value, c10::str("--set ", key, "=", value.text()), layer});
  return keys;
}

std::string resolved_path(const std::string& path, const RecipeKey& given) {
  auto found = io::expand_home(path);
  const auto beside = given.file.parent_path() / found;
  if (exists(beside)) {
    if (exists(found) && !equivalent(found, beside)) {
      refuse(given.where, ": '", given.key, "' could be ", absolute(beside).string(), " or ",
             absolute(found).string(), "; give it in full");
    }
    found = beside;
  }
  return absolute(found).lexically_normal();
}

}  // namespace temper::engine
