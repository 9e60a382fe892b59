#include <temper/train/recipe_text.h>

namespace temper::train {

std::map<std::string, std::string> settings_of(Recipe recipe) {
  std::map<std::string, std::string> result;
  for (const auto& [table, fields] : recipe.tables()) {
    for (const Field& field : fields.list()) {
      if (const auto value = field.value()) result[dotted(table, field.name)] = value->toml();
    }
  }
  return result;
}

std::string recipe_text(Recipe recipe, bool with_internal) {
  std::string result;
  for (const auto& [table, fields] : recipe.tables()) {
    if (!table.empty() && !fields.list().empty()) result += "\n[" + table + "]\n";
    for (const Field& field : fields.list()) {
      if (const auto value = field.value(); value && (with_internal || !field.is_internal))
        result += field.name + " = " + value->toml() + "\n";
    }
  }
  return result;
}

std::vector<std::array<std::string, 3>> differences(const Recipe& recipe, const Recipe& other,
                                                    const std::vector<std::string>& ignored) {
  auto ours = settings_of(recipe);
  auto theirs = settings_of(other);
  for (const auto& item : theirs) ours.try_emplace(item.first, "not set");
  std::vector<std::array<std::string, 3>> found;
  for (const auto& item : ours) {
    const auto& key = item.first;
    const auto& value = theirs.try_emplace(key, "not set").first->second;
    const auto covers = [&](const std::string& name) {
      return name.ends_with('.') ? key.starts_with(name) : key == name;
    };
    if (value != item.second && std::ranges::none_of(ignored, covers))
      found.push_back({key, item.second, value});
  }
  return found;
}

std::string first_difference(const Recipe& recipe, const Recipe& other,
                             const std::vector<std::string>& ignored) {
  std::string found;
  for (const auto& [key, ours, theirs] : differences(recipe, other, ignored)) {
    // Another component explains every difference in its options.
    if (found.empty() || key.ends_with(".name"))
      found = c10::str("'", key, "' is ", ours, ", but ", theirs);
  }
  return found;
}

}  // namespace temper::train
