#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <ATen/ATen.h>

namespace temper::io {

std::optional<at::Tensor> decode_masked_bmp(std::string_view bytes, const std::string& where) {
  const auto word = [&](size_t at) {
    int32_t value = 0;
    bytes.substr(std::min(at, bytes.size())).copy(reinterpret_cast<char*>(&value), sizeof value);
    return int64_t{value};
  };
  const int64_t size = word(26) >> 19;
  const bool has_masks = word(30) == 3;
  if (!bytes.starts_with("BM") || word(14) < 40 || (size != 2 && (size != 4 || !has_masks)))
    return std::nullopt;

  const auto [start, width, height] = std::tuple(word(10), word(18), std::abs(word(22)));
  check_pixel_count(height, width, where);
  const int64_t stride = (width * size + 3) / 4 * 4;
  if (std::min({start, width, height}) < 1 || start + height * stride > std::ssize(bytes))
    refuse(where, ": this BMP image is cut short");
  auto image = at::empty({height, width, 3}, at::kByte);
  auto colours = image.accessor<uint8_t, 3>();
  for (int channel = 0; channel < 3; ++channel) {
    const int64_t mask = (has_masks ? word(54 + 4 * channel) : 0x7C00 >> 5 * channel) & UINT32_MAX;
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x)
        colours[y][x][channel] =
            (word(start + y * stride + x * size) & mask) * 255 / std::max<int64_t>(mask, 1);
    }
  }
  // The rows go upwards, unless the height is negative.
  return word(22) > 0 ? image.flip(0) : image;
}

}  // namespace temper::io
