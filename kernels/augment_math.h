#pragma once

#include <c10/macros/Macros.h>

#include <cstdint>

namespace temper::kernels {

/// Where a padded line of `size` pixels takes `position` from, or -1 for zero padding.
C10_HOST_DEVICE inline int64_t padded_source(int64_t position, int64_t size, bool reflect) {
  if (position >= 0 && position < size) return position;
  if (!reflect) return -1;
  return position < 0 ? -position : 2 * (size - 1) - position;
}

/// Pixel (y, x) of one channel after `move`: row shift, column shift and flip.
C10_HOST_DEVICE inline float moved_pixel(const uint8_t* plane, int64_t height, int64_t width,
                                         int64_t y, int64_t x, const int64_t* move, bool reflect) {
  const int64_t row = padded_source(y + move[0], height, reflect);
  const int64_t column =
      padded_source((move[2] != 0 ? width - 1 - x : x) + move[1], width, reflect);
  return row < 0 || column < 0 ? 0.0F : static_cast<float>(plane[row * width + column]) / 255.0F;
}

}  // namespace temper::kernels
