#pragma once

#include <temper/io/file.h>

#include <vector>

namespace temper::data {

/// An entry of the file that `data.list` names.
struct ListedImage {
  /// The path or the name of the image's file, which may lack its ending.
  std::string path;
  /// A number or a class's name; empty for a line that is only a path.
  std::string label;
  /// The list and the line's number, for messages.
  std::string where;
};

/// `list` is "robustbench", or a file of lines such as CLASS/FILE or FILE LABEL, or a table whose
/// header names a column of files and one of labels.
std::vector<ListedImage> read_image_list(const std::string& list);

}  // namespace temper::data
