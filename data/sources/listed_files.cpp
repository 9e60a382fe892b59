#include <temper/data/source.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/sources/listed_files.h>
#include <temper/data/sources/numbered_classes.h>

#include <set>

namespace temper::data {
namespace {

struct LabelledPath {
  std::string path;
  std::string label;
  /// Whether the label is a folder's name, which stays a name even if it looks like a number.
  bool is_folder = false;
};

LabelledPath read_line(const ListedImage& listed) {
  const auto [path, label] = listed.path_and_label();
  if (is_image(listed.line) && listed.line.find('/') != std::string::npos)
    return {listed.line, listed.line.substr(0, listed.line.find('/')), true};
  if (!is_image(path) || label.empty())
    refuse(listed.where, ": '", listed.line, "' is neither CLASS/FILE nor FILE LABEL");
  return {path, label};
}

/// A folder that is not sorted has the file itself. It is empty if the folder lacks it.
std::string place_in(const io::Path& folder, const io::Path& path) {
  if (path.is_absolute() || std::ranges::count(path, "..") > 0) return {};
  if (is_regular_file(folder / path)) return path;
  return is_regular_file(folder / path.filename()) ? path.filename() : "";
}

std::optional<int64_t> as_label(const std::string& text) {
  constexpr size_t kMostDigits = 5;
  if (text.empty() || text.size() > kMostDigits ||
      text.find_first_not_of("0123456789") != std::string::npos)
    return {};
  return std::stoi(text);
}

/// Numbers are the labels themselves, and names are sorted.
std::vector<std::string> classes_in(const std::vector<LabelledPath>& lines,
                                    const std::vector<ListedImage>& list) {
  std::set<std::string> named;
  for (const auto& line : lines) named.insert(line.label);
  const auto name_line =
      std::ranges::find_if(lines, [](const LabelledPath& line) { return !as_label(line.label); });
  if (name_line != lines.end()) {
    // Sorted as names, numbers would silently become other labels.
    if (std::ranges::any_of(lines, [](const LabelledPath& line) {
          return !line.is_folder && parse_number(line.label);
        }))
      refuse(list[name_line - lines.begin()].where, ": '", name_line->label,
             "' is not a whole number from 0 to 99999; where class names look like numbers, write "
             "CLASS/FILE");
    return {named.begin(), named.end()};
  }
  std::vector<std::string> numbers;
  for (const auto& name : named) add_numbered_classes(numbers, as_label(name).value() + 1);
  return numbers;
}

}  // namespace

bool lists_images_in(const std::vector<ListedImage>& list, const io::Path& folder) {
  return !place_in(folder, read_line(list.front()).path).empty();
}

EncodedImages listed_files(const std::vector<ListedImage>& list, const io::Path& folder,
                           std::vector<std::string> class_names, int64_t limit) {
  std::vector<LabelledPath> lines;
  std::ranges::transform(list, std::back_inserter(lines), read_line);
  EncodedImages found{
      .class_names = class_names.empty() ? classes_in(lines, list) : std::move(class_names),
      .place = folder};
  std::map<std::string, int64_t> labels;
  for (int64_t label = 0; const auto& name : found.class_names) labels[name] = label++;
  std::set<std::string> seen;
  for (int64_t i = 0; i < std::min(limit, std::ssize(lines)); ++i) {
    const auto& [path, label, is_folder] = lines[i];
    const auto name = place_in(folder, path);
    if (name.empty()) refuse(list[i].where, ": ", folder.string(), " has no file ", path);
    if (!seen.insert(name).second) refuse(list[i].where, ": ", name, " is listed twice");
    const auto number = labels.contains(label) ? labels[label] : as_label(label);
    if (!number || *number >= std::ssize(found.class_names))
      refuse(list[i].where, ": '", label, "' is not among the classes ",
             some_of(found.class_names));
    found.names.add(name);
    found.labels.push_back(*number);
  }
  return found;
}

}  // namespace temper::data
