#include <temper/data/sources/folder_layout.h>

#include <ranges>
#include <set>

namespace temper::data {
namespace {

const std::vector<std::string> kTrainNames{"train", "training"};
const std::vector<std::string> kTestNames{"test", "testing", "val", "valid", "validation"};

bool is_hidden(const io::Path& path) {
  const auto name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX";
}

/// The visible entries that pass `wanted`, sorted by name as torchvision sorts them.
template <class Wanted>
std::vector<io::Path> entries(const io::Path& folder, Wanted wanted) {
  std::vector<io::Path> found;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    if (!is_hidden(entry) && wanted(entry)) found.push_back(entry);
  }
  std::ranges::sort(found);
  return found;
}

void add_files(const io::Path& folder, int levels, FolderContent& content) {
  for (const auto& file : entries(folder, [](const auto& entry) { return !entry.is_directory(); }))
    (is_image(file) ? content.images : content.others).push_back(file);
  if (levels == 0) return;
  for (const auto& inner : subfolders(folder)) {
    if (levels == 1)
      refuse(inner.string(),
             " is beyond the limit of 16 folders deep; does a link lead in a circle?");
    add_files(inner, levels - 1, content);
  }
}

/// The split folders of `root` that have one of these names, in the order of `names`.
std::vector<io::Path> splits_named(const io::Path& root, const std::vector<std::string>& names) {
  const auto folders = subfolders(root);
  std::vector<io::Path> found;
  for (const auto& name : names) {
    std::ranges::copy_if(folders, std::back_inserter(found), [&](const io::Path& folder) {
      // A class may be called "train" too, but then it holds its images itself.
      return lower_case(folder.filename().string()) == name &&
             (!holds_images(folder) ||
              (!subfolders(folder).empty() && std::ranges::count_if(folders, is_named_as_split) >=
                                                  std::min<int64_t>(2, std::ssize(folders))));
    });
  }
  return found;
}

}  // namespace

std::vector<io::Path> subfolders(const io::Path& folder) {
  return entries(folder, [](const auto& entry) { return entry.is_directory(); });
}

bool is_image(const io::Path& file) {
  static const std::set<std::string> endings{".bmp", ".jpeg", ".jpg",  ".pgm", ".png",
                                             ".ppm", ".tif",  ".tiff", ".webp"};
  return endings.contains(lower_case(file.extension().string()));
}

bool holds_images(const io::Path& folder) {
  std::error_code unreadable;
  return std::ranges::any_of(std::filesystem::directory_iterator(folder, unreadable),
                             [](const auto& entry) {
                               return !is_hidden(entry) && is_image(entry) && !entry.is_directory();
                             });
}

FolderContent files_in(const io::Path& folder, bool deep) {
  constexpr int kMostLevels = 17;
  FolderContent content;
  add_files(folder, deep ? kMostLevels : 0, content);
  return content;
}

bool is_named_as_split(const io::Path& folder) {
  const auto name = lower_case(folder.filename().string());
  return std::ranges::count(kTrainNames, name) + std::ranges::count(kTestNames, name) > 0;
}

std::optional<io::Path> split_folder(const io::Path& root, Split split) {
  const auto trains = splits_named(root, kTrainNames);
  const auto tests = splits_named(root, kTestNames);
  if (split == Split::train && !trains.empty()) return trains.front();
  if (split == Split::train) return tests.empty() ? std::optional(root) : std::nullopt;
  const auto labelled = std::ranges::find_if(tests, [&](const io::Path& folder) {
    return std::ranges::any_of(subfolders(folder), [&](const io::Path& inner) {
      return trains.empty() ? inner.filename() != "images"
                            : exists(trains.front() / inner.filename());
    });
  });
  if (tests.empty()) return std::nullopt;
  return labelled == tests.end() ? tests.front() : *labelled;
}

std::vector<io::Path> test_folders(const io::Path& root) { return splits_named(root, kTestNames); }

std::optional<io::Path> unsorted_test_folder(const io::Path& root) {
  const auto folders = subfolders(root);
  if (!std::ranges::all_of(folders, is_named_as_split)) return std::nullopt;
  // Kaggle's copy has a test folder too, for which no one has labels.
  for (const auto& name : kTestNames | std::views::reverse) {
    for (const auto& folder : folders) {
      if (lower_case(folder.filename().string()) == name && holds_images(folder)) return folder;
    }
  }
  return std::nullopt;
}

std::string how_to_label(const io::Path& unsorted) {
  return unsorted.string() +
         " holds images without class folders; move each into a folder named for its class, or "
         "give their labels with data.list, in lines of CLASS/FILE or FILE LABEL "
         "(\"robustbench\" lists its 5000)";
}

}  // namespace temper::data
