#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <algorithm>
#include <array>
#include <cstdio>
// clang-format off
#include <jpeglib.h>  // which needs <cstdio> before it
// clang-format on

namespace temper::io {
namespace {

struct Decompressor : jpeg_decompress_struct {
  explicit Decompressor(const std::string& file) : jpeg_decompress_struct{}, where(file) {
    err = jpeg_std_error(&errors);
    errors.error_exit = [](j_common_ptr common) {
      std::array<char, JMSG_LENGTH_MAX> cause{};
      common->err->format_message(common, cause.data());
      refuse(static_cast<Decompressor*>(common->client_data)->where,
             ": not an image that can be read: ", cause.data());
    };
    // Many sound files have stray bytes, which Pillow passes over too.
    errors.output_message = [](j_common_ptr /*common*/) {};
    client_data = this;
    jpeg_create_decompress(this);
  }
  ~Decompressor() { jpeg_destroy_decompress(this); }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  const std::string& where;
  jpeg_error_mgr errors{};
};

/// The inks are stored inverted, as Adobe's programs write them.
void inks_to_colours(const Picture& picture, bool as_pillow) {
  uint8_t* pixel = picture.pixel(picture.box.top, picture.box.left);
  for (int64_t i = 0; i < picture.box.height * picture.box.width;
       ++i, pixel += Picture::kPixelBytes) {
    for (int channel = 0; channel < 3; ++channel)
      pixel[channel] = as_pillow ? (pixel[channel] * pixel[3] + 127) / 255
                                 : pixel[3] - (255 - pixel[channel]) * pixel[3] / 256;
  }
}

}  // namespace

Picture decode_jpeg(std::string_view bytes, const std::string& where, const NeededPart& needed,
                    bool as_pillow) {
  Decompressor jpeg(where);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_read_header(&jpeg, TRUE);
  check_pixel_count(jpeg.image_height, jpeg.image_width, where);
  const bool has_inks = jpeg.num_components == 4;
  jpeg.out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBX;
  const auto part = needed(jpeg.image_height, jpeg.image_width);
  jpeg_start_decompress(&jpeg);

  // Colours are interpolated between neighbours, so the edges of a part would differ.
  constexpr int64_t kMargin = 8;
  JDIMENSION left = std::max<int64_t>(part.left - kMargin, 0);
  JDIMENSION width = std::min<int64_t>(part.left + part.width + kMargin, jpeg.image_width) - left;
  if (jpeg.progressive_mode) {
    // Its blocks may be smoothed with their neighbours, and all of them are decoded by now anyway.
    std::tie(left, width) = std::pair(0, jpeg.image_width);
  }
  jpeg_crop_scanline(&jpeg, &left, &width);
  const int64_t top = jpeg.progressive_mode ? 0 : std::max<int64_t>(part.top - kMargin, 0);
  jpeg_skip_scanlines(&jpeg, top);

  Picture picture({top, left, part.top + part.height - top, width});
  picture.is_grey = jpeg.num_components == 1;
  for (int64_t y = top; y < part.top + part.height; ++y) {
    JSAMPROW row = picture.pixel(y, left);
    if (jpeg_read_scanlines(&jpeg, &row, 1) != 1) refuse(where, ": this JPEG image is cut short");
  }
  if (has_inks) inks_to_colours(picture, as_pillow);
  return picture;
}

}  // namespace temper::io
