#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <ATen/ATen.h>

namespace temper::io {
namespace {

/// Passes over the segments before the first scan, which may hold a whole thumbnail.
bool lacks_end_marker(std::string_view jpeg) {
  const auto byte = [&](size_t i) { return static_cast<size_t>(static_cast<uint8_t>(jpeg[i])); };
  size_t at = 2;
  while (at + 3 < jpeg.size() && byte(at) == 0xFF && byte(at + 1) != 0xDA)
    at += byte(at + 1) == 0xFF ? 1 : 2 + (byte(at + 2) << 8 | byte(at + 3));
  const size_t end = jpeg.rfind("\xFF\xD9");
  return end == std::string_view::npos || end < at;
}

/// Refuses one that is cut short.
bool is_jpeg(std::string_view bytes, const std::string& where) {
  if (!bytes.starts_with("\xFF\xD8")) return false;
  // The decoder would fill the rest of such a file with grey.
  if (lacks_end_marker(bytes)) refuse(where, ": this JPEG image is cut short");
  return true;
}

}  // namespace

at::Tensor decode_image(std::string bytes, const std::string& where, bool as_pillow, int64_t bits) {
  if (is_jpeg(bytes, where) && as_pillow) {
    const auto whole = decode_jpeg(
        bytes, where, [](int64_t height, int64_t width) { return Box{0, 0, height, width}; });
    return at::from_blob(whole.pixel(0, 0),
                         {whole.box.height, whole.box.width, Picture::kPixelBytes}, at::kByte)
        .permute({2, 0, 1})
        .slice(0, 0, whole.is_grey ? 1 : 3)
        .clone(at::MemoryFormat::Contiguous);
  }
  return image_by_opencv(std::move(bytes), where, bits);
}

void check_whole(std::string_view bytes, const std::string& where) {
  if (bytes.empty()) refuse(where, " is empty");
  if (!is_jpeg(bytes, where) && bytes.starts_with("\x89PNG") &&
      bytes.rfind("IEND") == std::string_view::npos)
    refuse(where, ": this PNG image is cut short");
}

Picture decode_picture(std::string bytes, const std::string& where, const NeededPart& needed,
                       int64_t bits) {
  return is_jpeg(bytes, where) ? decode_jpeg(bytes, where, needed)
                               : picture_by_opencv(std::move(bytes), where, needed, bits);
}

}  // namespace temper::io
