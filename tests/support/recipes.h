#pragma once

#include <temper/engine/recipe_reader.h>

namespace temper::test {

/// `settings` are as --set takes them.
inline train::Recipe recipe_in(std::string_view text, const io::Path& file,
                               const std::vector<std::string>& settings = {}) {
  return engine::parse_recipe(text, file, options_of(settings));
}

}  // namespace temper::test
