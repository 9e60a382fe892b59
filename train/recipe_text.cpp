#include <temper/train/recipe_text.h>

namespace temper::train {

namespace {

/// A Python argument may have letters that TOML takes only in quotes.
std::string as_key(const std::string& name) {
  return std::ranges::all_of(name, [](unsigned char letter) { return letter < 128; })
             ? name
             : Value(name).toml();
}

}  // namespace

Settings settings_of(Recipe recipe) {
  Settings result;
  for (const auto& [table, fields] : recipe.tables()) {
    for (const Field& field : fields.list()) {
      if (const auto value = field.value()) result[dotted(table, field.name)] = value->toml();
    }
  }
  return result;
}

bool is_among(const std::string& key, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name.ends_with('.') ? key.starts_with(name) : key == name;
  });
}

std::string recipe_text(Recipe recipe, bool with_internal) {
  std::string result;
  for (const auto& [table, fields] : recipe.tables()) {
    if (!table.empty() && !fields.list().empty()) result += "\n[" + table + "]\n";
    for (const Field& field : fields.list()) {
      if (const auto value = field.value(); value && (with_internal || !field.is_internal))
        result += as_key(field.name) + " = " + value->toml() + "\n";
    }
  }
  return result;
}

std::vector<std::array<std::string, 3>> differences(Settings ours, Settings theirs,
                                                    const std::vector<std::string>& ignored) {
  for (const auto& item : theirs) ours.try_emplace(item.first, "not set");
  std::vector<std::array<std::string, 3>> found;
  for (const auto& item : ours) {
    const auto& key = item.first;
    const auto& value = theirs.try_emplace(key, "not set").first->second;
    if (value != item.second && !is_among(key, ignored)) found.push_back({key, item.second, value});
  }
  return found;
}

std::string first_difference(const Recipe& recipe, const Recipe& other,
                             const std::vector<std::string>& ignored) {
  std::string found;
  for (const auto& [key, ours, theirs] :
       differences(settings_of(recipe), settings_of(other), ignored)) {
    // Another component explains every difference in its options.
    if (found.empty() || key.ends_with(".name"))
      found = c10::str("'", key, "' is ", ours, ", but ", theirs);
  }
  return found;
}

}  // namespace temper::train
