#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/data/sources/image_list.h>
#include <temper/io/zoo/imagenet.h>

namespace temper::data {

std::pair<std::string, std::string> ListedImage::path_and_label() const {
  const size_t gap = line.find_last_of(" \t,");
  if (gap == std::string::npos) return {};
  return {line.substr(0, line.find_last_not_of(" \t,", gap) + 1), line.substr(gap + 1)};
}

std::vector<ListedImage> read_image_list(const std::string& list) {
  auto text =
      list == "robustbench" ? io::robustbench_images() : io::read_file(io::expand_home(list));
  if (text.find('\0') != std::string::npos) refuse(list, " is not text in UTF-8");
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; text.starts_with(kByteOrderMark))
    text.erase(0, kByteOrderMark.size());
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::vector<ListedImage> images;
  for (size_t number = 0; auto& line : split(text, '\n')) {
    ++number;
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.starts_with("./")) line.erase(0, 2);
    if (!line.empty()) images.push_back({std::move(line), c10::str(list, ":", number)});
  }
  if (images.empty()) refuse(list, " lists no images");
  return images;
}

}  // namespace temper::data
