#pragma once

#include <temper/train/recipe.h>

namespace temper::train {

/// Reads a recipe, and then `overrides` such as "optimizer.lr=0.05". Anything wrong is refused with
/// its file and line. Paths to read come back absolute, and its plugins are loaded.
Recipe read_recipe(const io::Path& file, const std::vector<std::string>& overrides = {});

/// The same for text that came from `file`.
Recipe parse_recipe(std::string_view text, const io::Path& file,
                    const std::vector<std::string>& overrides = {});

/// The same for a recipe that a checkpoint or another rank holds, whose plugins are not loaded.
Recipe parse_resolved_recipe(std::string_view text, const io::Path& file);

}  // namespace temper::train
