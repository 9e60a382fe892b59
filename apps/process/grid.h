#pragma once

#include <temper/train/recipe_text.h>

namespace temper::apps {

/// Every combination of the values that --sweep lists. The last key changes fastest.
struct Grid {
  struct Run {
    /// As --set takes them. The last one is its output.
    std::vector<std::string> settings;
    io::Path folder;
  };

  std::vector<std::string> keys;
  std::vector<Run> runs;
  /// It holds the runs' folders: the recipe's output, or else sweeps/RECIPE.
  io::Path root;
  /// The first run's.
  train::Recipe recipe;

  /// Reads each run's recipe, so that a wrong value shows before any has started.
  static Grid of(const io::Path& file, const std::vector<std::string>& overrides,
                 const std::vector<std::string>& sweeps);
};

}  // namespace temper::apps
