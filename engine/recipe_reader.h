#pragma once

#include <temper/train/recipe_text.h>

namespace temper::engine {

using train::Recipe;

/// Reads a recipe, and then `overrides` by keys such as "optimizer.lr". Anything wrong is refused
/// with its file and line. Paths to read come back absolute, and its plugins are loaded.
Recipe read_recipe(const io::Path& file, const Options& overrides = {});
/// Reads one from its text. `file` names it in messages, and is where relative paths start.
Recipe parse_recipe(std::string_view text, const io::Path& file = "the recipe",
                    const Options& overrides = {});

/// A recipe that a run's folder, its state or another rank holds. Its plugins are not loaded.
Recipe parse_stored_recipe(std::string_view text, const io::Path& file);

/// Of a run's recipe, only what is needed to evaluate it: plugins, data, model, threat and the
/// defense's sigma. The options of a dataset whose plugin is not loaded are left out.
Recipe read_recipe_to_evaluate(const io::Path& file);

}  // namespace temper::engine
