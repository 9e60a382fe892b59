#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace temper::io {

struct Box {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

/// A part of an image, row by row. A pixel is red, green, blue and an unused byte, so that it loads
/// as one word.
class Picture {
 public:
  static constexpr int64_t kPixelBytes = 4;

  explicit Picture(const Box& part)
      : box(part),
        bytes_(std::make_unique_for_overwrite<uint8_t[]>(part.height * part.width * kPixelBytes)) {}

  /// The pixel at row `y` and column `x` of the whole image.
  uint8_t* pixel(int64_t y, int64_t x) const {
    return bytes_.get() + ((y - box.top) * box.width + x - box.left) * kPixelBytes;
  }

  Box box;
  /// Whether the image has one channel, which all three then hold.
  bool is_grey = false;

 private:
  std::unique_ptr<uint8_t[]> bytes_;
};

/// Is told an image's height and width, and returns the part that is needed.
using NeededPart = std::function<Box(int64_t height, int64_t width)>;

/// Decodes at least the `needed` part of an image file, with the bytes that Pillow gives for a
/// JPEG, CMYK included. The content tells the format, and `where` names the file in messages.
Picture decode_picture(std::string bytes, const std::string& where, const NeededPart& needed,
                       int64_t bits = 16);

}  // namespace temper::io
