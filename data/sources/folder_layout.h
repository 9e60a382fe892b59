#pragma once

#include <temper/data/source.h>

/// Which folders are splits and classes, and which files are images. Hidden entries do not count.
namespace temper::data {

/// The folders inside `folder`, sorted by name as torchvision sorts them.
std::vector<io::Path> subfolders(const io::Path& folder);

struct FolderContent {
  std::vector<io::Path> images;
  std::vector<io::Path> others;
};
/// The files in a folder, and if `deep`, in all below it.
FolderContent files_in(const io::Path& folder, bool deep);

bool is_image(const io::Path& file);

/// Whether any image file lies directly in `folder`.
bool holds_images(const io::Path& folder);

/// Whether a folder has a name such as "train" or "val".
bool is_named_as_split(const io::Path& folder);
/// The folder of that split's classes, which is `root` itself for the training set if there are no
/// splits. Of several for the test set, it is the first that is sorted into classes.
std::optional<io::Path> split_folder(const io::Path& root, Split split);

/// All that could hold the test set.
std::vector<io::Path> test_folders(const io::Path& root);

/// A folder such as "val" in `root` that holds its images itself, as ImageNet's comes.
std::optional<io::Path> unsorted_test_folder(const io::Path& root);

/// What to do about such a folder, for a message.
std::string how_to_label(const io::Path& unsorted);

}  // namespace temper::data
