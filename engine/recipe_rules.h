#pragma once

#include <temper/train/recipe_text.h>

namespace temper::engine {

using train::Recipe;

/// Where the last key that begins like this was given; empty if none was.
using WhereGiven = std::function<std::string(const std::string& start)>;

/// Refuses values that are each allowed but do not go together, at the place of one of them.
void check_together(const Recipe& recipe, const WhereGiven& where);

}  // namespace temper::engine
