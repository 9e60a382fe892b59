#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>
#include <temper/io/formats/image.h>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <png.h>

namespace temper::io {

bool reads_images() { return true; }

at::Tensor decode_png(std::string_view bytes, const std::string& where, bool kept) {
  auto name = where;
  const png_error_ptr fail = [](png_structp png, const char* cause) {
    refuse(*static_cast<std::string*>(png_get_error_ptr(png)),
           ": not an image that can be read: ", cause);
  };
  auto* png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &name, fail,
                                     [](png_structp /*png*/, const char* /*warning*/) {});
  auto* info = png_create_info_struct(png);
  const auto cleanup = c10::make_scope_exit([&] { png_destroy_read_struct(&png, &info, nullptr); });
  png_set_read_fn(png, &bytes, [](png_structp own, png_bytep to, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(own));
    if (rest.copy(reinterpret_cast<char*>(to), count) < count) png_error(own, "it is cut short");
    rest.remove_prefix(count);
  });
  png_read_info(png, info);
  const int64_t height = png_get_image_height(png, info);
  const int64_t width = png_get_image_width(png, info);
  check_pixel_count(height, width, where);

  if (png_get_color_type(png, info) != PNG_COLOR_TYPE_GRAY) png_set_gray_to_rgb(png);
  png_set_expand(png);
  png_set_strip_alpha(png);
  (kept ? png_set_swap : png_set_strip_16)(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  auto image = at::empty({height, width, png_get_channels(png, info)},
                         png_get_bit_depth(png, info) == 16 ? at::kUInt16 : at::kByte);
  auto* first = static_cast<png_bytep>(image.data_ptr());
  for (int64_t row = 0; row < passes * height; ++row)
    png_read_row(png, first + row % height * png_get_rowbytes(png, info), nullptr);
  png_read_end(png, nullptr);
  return image.element_size() == 2 ? image.to(at::kInt) : image;
}

std::string encode_png(const at::Tensor& pixels) {
  const auto rows = pixels.permute({1, 2, 0}).contiguous();
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = rows.size(0);
  image.width = rows.size(1);
  image.format = (rows.size(2) > 2 ? PNG_FORMAT_FLAG_COLOR : 0) |
                 (rows.size(2) % 2 == 0 ? PNG_FORMAT_FLAG_ALPHA : 0);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(size, '\0');
  TORCH_CHECK(png_image_write_to_memory(&image, file.data(), &size, 0, rows.data_ptr(), 0, nullptr),
              image.message);
  return file.erase(size);
}

}  // namespace temper::io
