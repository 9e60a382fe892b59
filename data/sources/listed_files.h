#pragma once

#include <temper/data/sources/image_files.h>
#include <temper/data/sources/image_list.h>

namespace temper::data {

/// Whether the list is of the images in this folder, by its first line.
bool lists_images_in(const std::vector<ListedImage>& list, const io::Path& folder);

/// The images of the list. Its labels are the `class_names` of folders, or else numbers that stand
/// as they are, or else names of its own. Only the files within the `limit` are looked for.
EncodedImages listed_files(const std::vector<ListedImage>& list, const io::Path& folder,
                           const std::vector<std::string>& class_names, int64_t limit);

/// The label that this text is, if it is a whole number within the limit.
std::optional<int64_t> as_label(const std::string& text);

}  // namespace temper::data
