#pragma once

#include <temper/core/value.h>
#include <temper/io/file.h>

namespace temper::engine {

/// One key of a recipe, as a file or an override has given it.
struct RecipeKey {
  std::string key;
  Value value;
  /// For messages, as in "recipe.toml:3".
  std::string where;
  /// A file comes after the one that it extends, and overrides come last.
  int layer = 0;
  /// Empty for an override.
  io::Path file = {};
  /// Whether a run has written it.
  bool is_stored = false;
};

/// The keys of a recipe, of those that it extends, and of the overrides, in the order in which they
/// replace one another. `is_from_run` says that a run's state or folder holds this text.
std::vector<RecipeKey> recipe_keys(std::string_view text, const io::Path& file,
                                   const Options& overrides, bool is_from_run = false);

/// A relative path in a file may start at that file's folder or at the working one. The result is
/// absolute.
std::string resolved_path(const std::string& path, const RecipeKey& given);

}  // namespace temper::engine
