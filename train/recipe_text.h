#pragma once

#include <temper/train/recipe.h>

/// A recipe as TOML, and what sets two apart.
namespace temper::train {

/// A key's full name, such as "optimizer.lr". The top-level table's name is empty.
inline std::string dotted(const std::string& table, std::string_view key) {
  return (table.empty() ? table : table + ".") + std::string(key);
}

/// Each key that has a value, as in "optimizer.lr", with the value in TOML.
using Settings = std::map<std::string, std::string>;

Settings settings_of(Recipe recipe);

/// `names` has keys, and tables such as "checkpoint.".
bool is_among(const std::string& key, const std::vector<std::string>& names);
/// Only a stored recipe may have the keys that are internal.
std::string recipe_text(Recipe recipe, bool with_internal = false);

/// Each key with its two values, where they differ and it is not among the `ignored`.
std::vector<std::array<std::string, 3>> differences(Settings ours, Settings theirs,
                                                    const std::vector<std::string>& ignored = {});

/// The most telling difference, as in "'seed' is 1, but 0"; empty if there is none.
std::string first_difference(const Recipe& recipe, const Recipe& other,
                             const std::vector<std::string>& ignored);

}  // namespace temper::train
