#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace temper::data {

/// Names each further class by its label, until there are `classes`.
inline void add_numbered_classes(std::vector<std::string>& names, int64_t classes) {
  while (std::ssize(names) < classes) names.push_back(std::to_string(names.size()));
}

}  // namespace temper::data
