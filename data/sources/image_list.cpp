#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/sources/image_list.h>
#include <temper/io/zoo/imagenet.h>

#include <algorithm>
#include <regex>

namespace temper::data {
namespace {

using Cells = std::vector<std::string>;

std::string without_blanks(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r");
  return first == std::string::npos
             ? ""
             : text.substr(first, text.find_last_not_of(" \t\r") + 1 - first);
}

/// A cell may go on after a WordNet id, as Kaggle's do with the object's box.
std::string label_in(const std::string& cell) {
  static const std::regex with_box("(n[0-9]{8}) .*");
  auto label = unquoted(without_blanks(cell));
  std::smatch parts;
  const auto start = label.substr(0, 20);
  return std::regex_match(start, parts, with_box) ? parts.str(1) : label;
}

/// The path ends at the first separator that follows an image's ending.
ListedImage in_line(const std::string& line, const std::string& where) {
  if (is_image(unquoted(line))) return {unquoted(line), "", where};
  for (size_t end = 0; (end = line.find_first_of(" \t,;", end + 1)) != std::string::npos;) {
    const auto path = unquoted(line.substr(0, end));
    const size_t rest = line.find_first_not_of(" \t,;", end);
    if (!is_image(path) || rest == std::string::npos) continue;
    const char separator = line[line.find_last_not_of(' ', rest - 1)];
    const bool in_table = separator == '\t' || separator == ',' || separator == ';';
    return {path,
            label_in(in_table ? csv_rows(line.substr(rest), separator)[0][0] : line.substr(rest)),
            where};
  }
  refuse(where, ": '", line, "' is neither CLASS/FILE nor FILE LABEL");
}

/// The column that has the first of these names, each of which is a pattern.
std::optional<size_t> column_named(const Cells& header, const std::vector<const char*>& names,
                                   const std::string& list) {
  for (const char* name : names) {
    Cells found;
    std::ranges::copy_if(header, std::back_inserter(found), [&](const std::string& cell) {
      const auto letters =
          std::regex_replace(lower_case(cell.substr(0, 100)), std::regex("[^a-z]"), "");
      return std::regex_match(letters, std::regex(name));
    });
    if (found.size() > 1)
      refuse(list, " has the columns ", join(found, " and "),
             ", of which only one can be meant; remove the others");
    if (!found.empty()) return std::ranges::find(header, found[0]) - header.begin();
  }
  return std::nullopt;
}

/// Empty unless the first line is a header.
std::vector<ListedImage> in_table(const std::string& text, const std::string& list) {
  const auto first_line = text.substr(0, text.find('\n'));
  const size_t gap = first_line.find_first_of("\t;,");
  const char separator = gap == std::string::npos ? ' ' : first_line[gap];
  auto header = csv_rows(first_line, separator)[0];
  const auto has_image = [](const std::string& cell) {
    return std::ranges::any_of(split(cell, ' '), is_image);
  };
  if (header.size() < 2 || std::ranges::any_of(header, has_image)) return {};

  const auto rows = csv_rows(text, separator);
  const auto& second = rows.at(std::min<size_t>(1, rows.size() - 1));
  std::optional<size_t> file = std::ranges::find_if(second, is_image) - second.begin();
  if (file >= header.size() || file == second.size() || lower_case(header[*file]) == "url")
    file = column_named(header, {"(image|img|file)(id|name|path)?", "id|name|path"}, list);
  if (!file || *file >= header.size() || header[*file].find_first_of("./") != std::string::npos)
    return {};
  auto label = column_named(
      header,
      {"truelabel|predictionstring", "labels?", "(class|label|target|category)(id|idx|index)",
       "class|target|category|y", "(class|label|category)name"},
      list);
  if (!label && header.size() == 2) label = 1 - *file;
  if (!label)
    refuse(list, " has the columns ", some_of(header), "; name that of the labels 'label'");
  // The NIPS 2017 competition's labels are ImageNet's, counted from 1.
  const bool counts_from_1 = header[*label] == "TrueLabel" && header[*file] == "ImageId";

  std::vector<ListedImage> images;
  for (size_t row = 1; row < rows.size(); ++row) {
    const auto where = c10::str(list, ":", row + 1);
    if (without_blanks(join(rows[row], "")).empty()) continue;
    if (rows[row].size() <= std::max(*file, *label) || label_in(rows[row][*label]).empty())
      refuse(where, ": this row has no '", header[*label], "'");
    auto& image = images.emplace_back(
        ListedImage{without_blanks(rows[row][*file]), label_in(rows[row][*label]), where});
    if (!counts_from_1) continue;
    const double number = parse_number(image.label).value_or(0);
    if (number < 1 || number > 1000)
      refuse(where, ": TrueLabel is '", image.label,
             "', but counts ImageNet's classes from 1 to 1000");
    image.label = io::imagenet_classes().at(static_cast<size_t>(number) - 1);
  }
  if (images.empty()) refuse(list, " lists no images");
  return images;
}

}  // namespace

std::vector<ListedImage> read_image_list(const std::string& list) {
  auto text =
      list == "robustbench" ? io::robustbench_images() : io::read_file(io::expand_home(list));
  if (text.find('\0') != std::string::npos) refuse(list, " is not text in UTF-8");
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; text.starts_with(kByteOrderMark))
    text.erase(0, kByteOrderMark.size());
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');

  auto images = in_table(text, list);
  const auto lines = images.empty() ? split(text, '\n') : Cells();
  for (size_t number = 1; number <= lines.size(); ++number) {
    if (const auto line = without_blanks(lines[number - 1]); !line.empty())
      images.push_back(in_line(line, c10::str(list, ":", number)));
  }
  if (images.empty()) refuse(list, " lists no images");
  for (auto& image : images) {
    if (image.path.starts_with("./")) image.path.erase(0, 2);
  }
  return images;
}

}  // namespace temper::data
