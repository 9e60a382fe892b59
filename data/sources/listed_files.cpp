#include <temper/data/source.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/sources/listed_files.h>
#include <temper/data/sources/numbered_classes.h>
#include <temper/data/subset.h>

#include <ATen/ATen.h>

#include <cmath>
#include <set>

namespace temper::data {
namespace {

/// The first folder of a path; empty if it has none.
std::string folder_in(const std::string& path) {
  const size_t slash = path.find('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

std::string class_of(const ListedImage& listed) {
  if (listed.label.empty() && folder_in(listed.path).empty())
    refuse(listed.where, ": '", listed.path, "' is neither CLASS/FILE nor FILE LABEL");
  return listed.label.empty() ? folder_in(listed.path) : listed.label;
}

/// Where the folder has the file, which may lie outside its class's folder. Empty if it lacks it.
std::string place_in(const io::Path& folder, const io::Path& path) {
  if (path.is_absolute() || std::ranges::count(path, "..") > 0) return {};
  for (const auto& place : {path, path.filename(), "images" / path.filename()}) {
    for (const char* ending :
         {"", ".JPEG", ".png", ".jpg", ".jpeg", ".JPG", ".PNG", ".tif", ".bmp"}) {
      const auto name = place.string() + ending;
      if (is_image(name) && is_regular_file(folder / name)) return name;
    }
  }
  return {};
}

/// Whether the list's labels are numbers, and not the names of folders that look like numbers.
bool states_numbers(const std::vector<ListedImage>& list, const std::vector<std::string>& folders) {
  const std::set<std::string> known(folders.begin(), folders.end());
  const auto names_folder = [&](const ListedImage& each) {
    const auto own = folder_in(each.path);
    return each.label.empty() ||
           (known.contains(each.label) && (!known.contains(own) || own == each.label));
  };
  if (std::ranges::all_of(list, names_folder)) return false;
  const auto name =
      std::ranges::find_if(list, [](const auto& each) { return !as_label(class_of(each)); });
  if (name == list.end()) return true;
  // Sorted as names, numbers would silently become other labels.
  if (std::ranges::any_of(
          list, [&](const auto& each) { return !names_folder(each) && parse_number(each.label); }))
    refuse(name->where, ": '", class_of(*name),
           "' is not a whole number from 0 to 99999; where class names look like numbers, write "
           "CLASS/FILE");
  return false;
}

/// The names of the folders, if the numbers are their places, and otherwise the numbers.
std::vector<std::string> numbered_classes(const std::vector<ListedImage>& list,
                                          const std::vector<std::string>& folders) {
  const std::set<std::string> known(folders.begin(), folders.end());
  std::vector<std::string> numbers;
  bool are_places = true;
  for (const auto& each : list) {
    const int64_t label = as_label(class_of(each)).value();
    add_numbered_classes(numbers, label + 1);
    const auto own = folder_in(each.path);
    are_places = are_places && label < std::ssize(folders) &&
                 (!known.contains(own) || folders[label] == own);
  }
  return are_places ? folders : numbers;
}

}  // namespace

std::optional<int64_t> as_label(const std::string& text) {
  const auto number = text.find('/') == std::string::npos ? parse_number(text) : std::nullopt;
  if (!number || *number < 0 || *number >= 1e5 || *number != std::floor(*number))
    return std::nullopt;
  return static_cast<int64_t>(*number);
}

bool lists_images_in(const std::vector<ListedImage>& list, const io::Path& folder) {
  return !place_in(folder, list.front().path).empty();
}

EncodedImages listed_files(const std::vector<ListedImage>& list, const io::Path& folder,
                           const std::vector<std::string>& class_names, int64_t limit) {
  // A folder that only holds the images is no class.
  const auto folders = class_names.size() > 1 ? class_names : std::vector<std::string>();
  EncodedImages found{
      .class_names = folders, .place = folder, .states_labels = states_numbers(list, folders)};
  if (folders.empty() && std::ranges::all_of(list, [](const auto& each) {
        return as_label(class_of(each)).has_value();
      }))
    found.states_labels = true;
  if (found.states_labels) {
    found.class_names = numbered_classes(list, folders);
  } else if (folders.empty()) {
    std::set<std::string> named;
    for (const auto& each : list) named.insert(class_of(each));
    found.class_names = {named.begin(), named.end()};
  }
  std::map<std::string, int64_t> labels;
  for (int64_t label = 0; const auto& name : found.class_names) labels[name] = label++;

  for (const auto& each : list) {
    const auto label = class_of(each);
    if (!found.states_labels && !labels.contains(label))
      refuse(each.where, ": '", label, "' is not among the classes ", some_of(found.class_names));
    found.labels.push_back(found.states_labels ? as_label(label).value() : labels[label]);
  }

  const auto rows = rows_from_all_classes(at::tensor(found.labels, at::kLong), limit);
  const auto chosen = rows.defined() ? std::span(rows.const_data_ptr<int64_t>(), rows.numel())
                                     : std::span<const int64_t>();
  std::set<std::string> seen;
  for (int64_t i = 0; i < std::ssize(list); ++i) {
    const auto& each = list[i];
    const bool is_taken = rows.defined() ? std::ranges::binary_search(chosen, i) : i < limit;
    const auto name = is_taken ? place_in(folder, each.path) : each.path;
    if (name.empty()) refuse(each.where, ": ", folder.string(), " has no file ", each.path);
    if (!seen.insert(name).second) refuse(each.where, ": ", name, " is listed twice");
    found.names.add(name);
  }
  return found;
}

}  // namespace temper::data
