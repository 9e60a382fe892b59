// Image files in one folder for each class, either directly or under train/ and test/.

#include <temper/core/notice.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/sources/listed_files.h>

namespace temper::data {
namespace {

/// Names the folders beside a split that could have been meant, and the files that are not read.
void name_what_is_skipped(const io::Path& root, const io::Path& folder,
                          const std::optional<io::Path>& test, std::vector<io::Path> files) {
  std::ranges::copy(files_in(folder, false).images, std::back_inserter(files));
  if (folder != root) {
    std::ranges::copy(files_in(root, false).images, std::back_inserter(files));
    const auto train = split_folder(root, Split::train);
    const auto unsorted = unsorted_test_folder(root);
    std::vector<std::string> unused;
    for (const auto& other : subfolders(root)) {
      if (other != train && other != test) unused.push_back(other.filename());
    }
    if (!unused.empty())
      add_warning(
          c10::str(root.string(), ": ",
                   test ? "the test set is " + test->filename().string() : "there is no test set",
                   ", and these folders are skipped: ", some_of(unused),
                   !test && unsorted ? "; " + how_to_label(*unsorted) : ""));
  }
  std::map<std::string, std::string> by_ending;
  for (const auto& file : files) by_ending.emplace(file.extension(), file);
  std::vector<std::string> examples;
  examples.reserve(by_ending.size());
  for (const auto& item : by_ending) examples.push_back(item.second);
  if (!files.empty())
    add_warning(
        c10::str("skipping ", files.size(),
                 " files that are in no class folder or are of a kind that is not read, such as ",
                 some_of(examples)));
}

/// The images take one from each class in turn, so that any first `limit` are balanced. Their
/// names begin at the class folders.
EncodedImages files_by_class(const io::Path& root, const io::Path& folder,
                             const std::optional<io::Path>& test,
                             const std::vector<std::string>& class_names, int64_t limit) {
  std::vector<std::pair<int64_t, NameList>> classes;
  std::vector<io::Path> skipped;
  int64_t longest = 0;
  const size_t start = (folder / "").native().size();
  for (const auto& of_class : subfolders(folder)) {
    const auto known = std::ranges::find(class_names, of_class.filename().native());
    if (known == class_names.end())
      refuse(of_class.string(), ": the training set has no such class");
    const auto content = files_in(of_class, /*deep=*/true);
    if (content.images.empty()) refuse(of_class.string(), ": this class has no images");
    auto& names = classes.emplace_back(known - class_names.begin(), NameList()).second;
    for (const auto& file : content.images)
      names.add(std::string_view(file.native()).substr(start));
    std::ranges::copy(content.others, std::back_inserter(skipped));
    longest = std::max(longest, names.size());
  }
  if (classes.empty()) refuse(folder.string(), " has no class folders");
  name_what_is_skipped(root, folder, test, skipped);

  EncodedImages found{.class_names = class_names, .place = folder};
  for (int64_t turn = 0; turn < longest; ++turn) {
    for (const auto& [label, names] : classes) {
      if (turn >= names.size() || found.names.size() == limit) continue;
      found.names.add(names[turn]);
      found.labels.push_back(label);
    }
  }
  return found;
}

class ClassFolders : public Source {
 public:
  enum class Order : uint8_t { automatic, text, number };

  struct Options : ImageFileOptions {
    Order class_order = Order::automatic;

    void visit(Fields& field) {
      ImageFileOptions::visit(field);
      field("class_order", class_order, {"auto", "text", "number"},
            "how numbered folders are sorted into labels");
    }
  };

  explicit ClassFolders(Options options) : options_(std::move(options)) {
    [[maybe_unused]] const Preprocessing refuses_early(options_.preprocessing);
  }

  std::optional<io::Path> locate(const io::Path& path) const override {
    if (!options_.list.empty() && is_directory(path)) return path;
    for (const Split split : {Split::train, Split::test}) {
      const auto folder = split_folder(path, split);
      if (!folder) continue;
      for (const auto& of_class : subfolders(*folder)) {
        // Tiny ImageNet has one more level.
        if (holds_images(of_class) || holds_images(of_class / "images")) return path;
      }
    }
    return std::nullopt;
  }

  std::string layout() const override {
    return "a folder of images for each class, perhaps in train/ and test/";
  }

  bool has_splits(const io::Path& root) const override {
    return folder_of(root, Split::train) != root;
  }

  std::optional<Dataset> read(const io::Path& root, Split split) const override {
    return read_first(root, split, INT64_MAX);
  }

  std::optional<Dataset> read_first(const io::Path& root, Split split,
                                    int64_t limit) const override {
    const auto list =
        options_.list.empty() ? std::vector<ListedImage>() : read_image_list(options_.list);
    const auto folder = folder_of(root, split, list);
    if (!folder) return std::nullopt;
    const auto train = folder_of(root, Split::train, list);
    const auto test = folder_of(root, Split::test, list);
    const auto classes = class_names(train.value_or(*folder));
    if (const auto unsorted = unsorted_test_folder(root);
        unsorted && folder == root && classes.size() == 1)
      refuse(how_to_label(*unsorted));

    // A list is for the split that has its images.
    const auto other = split == Split::train ? test : train;
    const bool listed = !list.empty() && (lists_images_in(list, *folder) || !other ||
                                          !lists_images_in(list, *other));
    if (!listed && options_.class_order == Order::automatic && !classes.empty() &&
        std::ranges::all_of(subfolders(*folder), is_named_as_split))
      refuse(folder->string(),
             ": its folders are named like splits, but hold no class folders; sort their images "
             "into those, or set data.class_order = \"text\" if these folders are the classes");
    auto dataset = open_images(listed ? listed_files(list, *folder, classes, limit)
                                      : files_by_class(root, *folder, test, classes, limit),
                               options_, limit);
    dataset.origins = {*folder};
    if (listed) dataset.origins.push_back(options_.list);
    return dataset;
  }

 private:
  std::optional<io::Path> folder_of(const io::Path& root, Split split,
                                    const std::vector<ListedImage>& list = {}) const {
    // Tiny ImageNet has a test folder too, for which no one has labels.
    for (const auto& folder : test_folders(root)) {
      if (split == Split::test && !list.empty() && lists_images_in(list, folder)) return folder;
    }
    auto sorted = split_folder(root, split);
    const auto unsorted = options_.list.empty() ? std::nullopt : unsorted_test_folder(root);
    if (!unsorted) return sorted;
    if (split == Split::train) return sorted == root ? std::nullopt : sorted;
    return sorted ? sorted : unsorted;
  }

  /// The training set's classes number both splits, so that a missing test folder shifts nothing.
  std::vector<std::string> class_names(const io::Path& folder) const {
    std::vector<std::string> names;
    for (const auto& of_class : subfolders(folder)) names.push_back(of_class.filename().string());
    if (options_.class_order == Order::number && !sort_as_numbers(names))
      refuse("'data.class_order' is \"number\", but the classes are ", some_of(names));
    return names;
  }

  Options options_;
};

const bool kFoldersAdded = sources().add<ClassFolders>("folders", "image files in class folders");

}  // namespace
}  // namespace temper::data
