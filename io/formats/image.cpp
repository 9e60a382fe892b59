#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>
#include <temper/io/formats/image.h>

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

/// Any format but JPEG, as decoders.h gives it. Orientation tags are ignored where torchvision's
/// loaders ignore them.
at::Tensor decoded(std::string bytes, const std::string& where, bool kept) {
  if (bytes.size() > INT_MAX) refuse(where, " is beyond an image's limit of 2 GB");
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes, where, kept);
  if (bytes.starts_with("II") || bytes.starts_with("MM"))
    return decode_tiff(std::move(bytes), where, kept);
  if (bytes.starts_with('P') && bytes.find_first_of("2356") == 1)
    return decode_netpbm(std::move(bytes), where, kept);
  if (auto image = decode_masked_bmp(bytes, where)) return *image;
  return decode_other(bytes, where);
}

/// An image of 16 bits is taken to use the lowest `bits` of them.
at::Tensor in_bytes(std::string bytes, const std::string& where, int64_t bits) {
  auto image = decoded(std::move(bytes), where, /*kept=*/bits < 16);
  if (image.scalar_type() == at::kByte) return image;
  if (image.max().item<double>() >= std::exp2(bits))
    refuse(where, " has values beyond the ", bits, " bits that data.bits states");
  return (image * (255 / (std::exp2(bits) - 1))).round_().to(at::kByte);
}

at::Tensor colours_of(const Picture& picture) {
  const auto& [top, left, height, width] = picture.box;
  return at::from_blob(picture.pixel(top, left), {height, width, Picture::kPixelBytes}, at::kByte);
}

}  // namespace

void check_pixel_count(int64_t height, int64_t width, const std::string& where) {
  if (static_cast<double>(height) * static_cast<double>(width) > 0x1p30)
    refuse(where, " is beyond an image's limit of a billion pixels");
}

at::Tensor decode_image(std::string bytes, const std::string& where, bool as_pillow, int64_t bits) {
  if (is_jpeg(bytes, where)) {
    const auto whole = decode_jpeg(
        bytes, where, [](int64_t height, int64_t width) { return Box{0, 0, height, width}; },
        as_pillow);
    return colours_of(whole)
        .permute({2, 0, 1})
        .slice(0, 0, whole.is_grey ? 1 : 3)
        .clone(at::MemoryFormat::Contiguous);
  }
  return in_bytes(std::move(bytes), where, bits).permute({2, 0, 1});
}

std::optional<int64_t> brightest_of_16_bits(std::string bytes, const std::string& where) {
  if (!reads_images() || bytes.starts_with("\xFF\xD8")) return std::nullopt;
  const auto image = decoded(std::move(bytes), where, /*kept=*/true);
  if (image.scalar_type() == at::kByte) return std::nullopt;
  return image.max().item<int64_t>();
}

void check_whole(std::string_view bytes, const std::string& where) {
  if (bytes.empty()) refuse(where, " is empty");
  if (!is_jpeg(bytes, where) && bytes.starts_with("\x89PNG") &&
      bytes.rfind("IEND") == std::string_view::npos)
    refuse(where, ": this PNG image is cut short");
}

Picture decode_picture(std::string bytes, const std::string& where, const NeededPart& needed,
                       int64_t bits) {
  if (is_jpeg(bytes, where)) return decode_jpeg(bytes, where, needed);
  const auto image = in_bytes(std::move(bytes), where, bits);
  Picture picture(needed(image.size(0), image.size(1)));
  picture.is_grey = image.size(2) == 1;
  const auto& [top, left, height, width] = picture.box;
  colours_of(picture).zero_().slice(2, 0, 3).copy_(
      image.narrow(0, top, height).narrow(1, left, width));
  return picture;
}

}  // namespace temper::io
