// WebDataset's shards: tar files in which KEY.jpg is an image, and KEY.cls its label.

#include <temper/core/notice.h>
#include <temper/data/sources/array_index.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/sources/image_files.h>
#include <temper/data/sources/image_list.h>
#include <temper/data/sources/listed_files.h>
#include <temper/data/sources/numbered_classes.h>
#include <temper/io/formats/members.h>

namespace temper::data {
namespace {

using Shards = std::vector<io::Path>;

/// A member's key as WebDataset defines it: the path up to the first dot of the file's name.
std::string_view key_of_member(std::string_view name) {
  return name.substr(0, name.find('.', name.rfind('/') + 1));
}

/// A compressed one counts too, so that its refusal can say what is wrong.
bool is_tar(const io::Path& file) {
  const auto name = file.filename().string();
  return name.ends_with(".tar") || name.ends_with(".tar.gz") || name.ends_with(".tgz");
}

bool is_shard(const io::Path& file) {
  // Passing over a compressed member takes as long as reading it.
  const int64_t most = file.extension() == ".tar" ? INT64_MAX : 4;
  int64_t seen = 0;
  const auto ends_search = [&](const std::string& name) {
    ++seen;
    return seen > most || name.ends_with(".cls");
  };
  return is_tar(file) && io::has_member(file, ends_search) && seen <= most;
}

/// Groups shards under "train", "test", "val" or "", by the name of each shard or of its folder.
std::map<std::string, Shards> shards_by_part(const io::Path& place) {
  if (!is_directory(place)) return {{part_named_in(place.filename()), {place}}};
  std::map<std::string, Shards> parts;
  auto folders = subfolders(place);
  std::erase_if(folders, std::not_fn(is_named_as_split));
  folders.push_back(place);
  for (const auto& folder : folders) {
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
      const auto& file = entry.path();
      const bool is_passed_over = file.extension() != ".tar" &&
                                  (exists(file.parent_path() / file.stem()) || !is_shard(file));
      if (is_tar(file) && !is_passed_over && !file.filename().string().starts_with('.'))
        parts[part_named_in((folder == place ? file : folder).filename())].push_back(file);
    }
  }
  for (auto& part : parts) std::ranges::sort(part.second);
  return parts;
}

Shards shards_of(const io::Path& place, Split split) {
  auto parts = shards_by_part(place);
  const bool is_split = parts.contains("train") || parts.contains("test") || parts.contains("val");
  if (is_split && parts.contains(""))
    add_warning(c10::str("skipping ", parts[""].size(),
                         " shards whose names give no split, such as ",
                         parts[""].front().string()));
  if (split == Split::train) return parts[is_split ? "train" : ""];
  return parts[parts.contains("test") && is_shard(parts["test"].front()) ? "test" : "val"];
}

/// Gathers the members that follow each other under one key.
class ShardLister {
 public:
  void add_shard(const io::Path& shard) {
    found.shards.push_back(shard);
    io::list_tar(shard, [&](const io::TarMember& member) { add(member); });
    end_sample();
  }

  EncodedImages found;

 private:
  void add(const io::TarMember& member) {
    if (io::Path(member.name).filename().string().starts_with('.')) return;
    if (member.is_link && (is_image(member.name) || member.name.ends_with(".cls")))
      refuse(found.shards.back().string(), ": ", member.name,
             " is a link; pack the files themselves, with tar --dereference --hard-dereference");
    if (key_of_member(member.name) != key_) end_sample();
    key_ = key_of_member(member.name);
    if (is_image(member.name)) {
      if (image_) refuse(found.shards.back().string(), ": ", key_, " has two images");
      image_ = member;
    }
    if (!member.name.ends_with(".cls")) return;
    auto text =
        io::read_part(found.shards.back(), member.start, std::min<int64_t>(member.size, 32));
    text.erase(text.find_last_not_of("\r\n") + 1);
    const double label = parse_number(text).value_or(-1);
    if (label < 0 || label >= 1e5 || label != std::floor(label))
      refuse(found.shards.back().string(), ": ", member.name,
             " must hold a whole number from 0 to 99999");
    label_ = static_cast<int64_t>(label);
  }

  void end_sample() {
    if (image_.has_value() != label_.has_value())
      refuse(found.shards.back().string(), ": ", key_, image_ ? " has no .cls" : " has no image",
             " beside it; tar --sort=name keeps a sample's files together");
    if (!image_) return;
    found.names.add(image_->name);
    found.spans.push_back({std::ssize(found.shards) - 1, image_->start, image_->size});
    found.labels.push_back(*label_);
    image_.reset();
    label_.reset();
  }

  std::string key_;
  std::optional<io::TarMember> image_;
  std::optional<int64_t> label_;
};

EncodedImages images_in(const Shards& shards) {
  ShardLister lister;
  for (const auto& shard : shards) lister.add_shard(shard);
  if (lister.found.labels.empty()) refuse(shards.front().string(), " holds no images");
  return std::move(lister.found);
}

/// The rows of the listed images, which are found by their files' names less the endings. Empty if
/// the first is not there.
std::vector<int64_t> rows_listed(const std::vector<ListedImage>& list, const NameList& names) {
  const auto stem = [](std::string_view name) {
    return key_of_member(name.substr(name.rfind('/') + 1));
  };
  constexpr int64_t kAmbiguous = -1;
  std::unordered_map<std::string_view, int64_t> rows;
  for (int64_t i = 0; i < names.size(); ++i) {
    if (!rows.emplace(stem(names[i]), i).second) rows[stem(names[i])] = kAmbiguous;
  }
  std::vector<int64_t> chosen;
  for (const auto& [line, label, where] : list) {
    const auto found = rows.find(stem(line));
    if (found == rows.end() && chosen.empty()) return {};
    if (found == rows.end()) refuse(where, ": the shards have no image ", line);
    if (found->second == kAmbiguous)
      refuse(where, ": ", line, " is in the list or in the shards twice");
    chosen.push_back(std::exchange(found->second, kAmbiguous));
  }
  return chosen;
}

class WebDataset : public Source {
 public:
  using Options = ImageFileOptions;
  explicit WebDataset(Options options) : options_(std::move(options)) {
    [[maybe_unused]] const Preprocessing refuses_early(options_.preprocessing);
  }

  std::optional<io::Path> locate(const io::Path& path) const override {
    if (!is_directory(path)) return std::nullopt;
    const bool found = std::ranges::any_of(
        shards_by_part(path), [](const auto& part) { return is_shard(part.second.front()); });
    return found ? std::optional(path) : std::nullopt;
  }

  bool is_whole_dataset(const io::Path& file) const override { return is_shard(file); }
  std::string layout() const override {
    return "WebDataset's .tar shards, with a .cls for each image";
  }

  bool has_splits(const io::Path& place) const override {
    const auto parts = shards_by_part(place);
    return parts.size() > parts.count("");
  }

  std::optional<Split> split_of(const std::string& file) const override {
    const auto part = part_named_in(file);
    return part == "test" || part == "val" ? Split::test : Split::train;
  }

  std::optional<Dataset> read(const io::Path& place, Split split) const override {
    return read_first(place, split, INT64_MAX);
  }

  std::optional<Dataset> read_first(const io::Path& place, Split split,
                                    int64_t limit) const override {
    const auto shards = shards_of(place, split);
    if (shards.empty()) return std::nullopt;
    auto found = images_in(shards);
    add_numbered_classes(found.class_names, std::ranges::max(found.labels) + 1);
    const auto list =
        options_.list.empty() ? std::vector<ListedImage>() : read_image_list(options_.list);
    const auto listed =
        list.empty() ? std::vector<int64_t>() : listed_in(list, place, split, found.names);
    if (!listed.empty()) found = found.only(listed);
    for (size_t i = 0; i < listed.size(); ++i) {
      if (const auto stated = as_label(list[i].label); stated && stated != found.labels[i])
        refuse(list[i].where, " gives the label ", *stated, ", but the shards give ",
               found.labels[i], "; leave the labels out of the list");
    }
    auto dataset = open_images(std::move(found), options_, limit);
    dataset.origins = {place};
    if (!listed.empty()) dataset.origins.push_back(options_.list);
    return dataset;
  }

 private:
  /// A list is for the split that has its images.
  static std::vector<int64_t> listed_in(const std::vector<ListedImage>& list, const io::Path& place,
                                        Split split, const NameList& names) {
    auto rows = rows_listed(list, names);
    if (!rows.empty()) return rows;
    const auto others = shards_of(place, split == Split::train ? Split::test : Split::train);
    if (others.empty() || rows_listed(list, images_in(others).names).empty())
      refuse(list.front().where, ": the shards have no image ", list.front().path);
    return rows;
  }

  Options options_;
};

const bool kWebDatasetAdded = sources().add<WebDataset>("webdataset", "image files in tar shards");

}  // namespace
}  // namespace temper::data
