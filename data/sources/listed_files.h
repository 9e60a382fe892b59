#pragma once

#include <temper/data/sources/image_files.h>
#include <temper/data/sources/image_list.h>

namespace temper::data {

/// Whether the list is of the images in this folder, by its first line.
bool lists_images_in(const std::vector<ListedImage>& list, const io::Path& folder);

/// The first `limit` images of the list. Without `class_names`, the classes are those that the list
/// names.
EncodedImages listed_files(const std::vector<ListedImage>& list, const io::Path& folder,
                           std::vector<std::string> class_names, int64_t limit);

}  // namespace temper::data
