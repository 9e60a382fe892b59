#pragma once

#include <temper/io/file.h>

#include <vector>

namespace temper::data {

/// A line of the file that `data.list` names.
struct ListedImage {
  /// The whole line, which is a path such as "CLASS/FILE" unless it ends in a label.
  std::string line;
  /// The list and the line's number, for messages.
  std::string where;

  /// What stands before and after its last space, tab or comma. Both are empty if it has none.
  std::pair<std::string, std::string> path_and_label() const;
};

/// The lines that are not blank. `list` is a file, or "robustbench".
std::vector<ListedImage> read_image_list(const std::string& list);

}  // namespace temper::data
