#pragma once

#include <temper/kernels/bodies/noise.h>

namespace temper::kernels::bodies {

struct Augment {
  float* images;
  const uint8_t* pixels;
  const int64_t* samples;
  int channels;
  int height;
  int width;
  Key key;
  int shift;
  bool reflect;
  bool flip;

  /// Where a padded line of `size` pixels takes `position` from, or -1 for zero padding.
  C10_HOST_DEVICE int source(int position, int size) const {
    if (position >= 0 && position < size) return position;
    if (!reflect) return -1;
    return position < 0 ? -position : 2 * (size - 1) - position;
  }

  struct Move {
    int down;
    int right;
    bool mirrored;
  };

  C10_HOST_DEVICE Move move_of(int64_t row) const {
    const Draws<double> draws(key.value(), samples[row], 0);
    return {draws.below(0, 2 * shift + 1) - shift, draws.below(1, 2 * shift + 1) - shift,
            flip && draws.below(2, 2) == 1};
  }

  C10_HOST_DEVICE int source_column(const Move& move, int column) const {
    return source((move.mirrored ? width - 1 - column : column) + move.right, width);
  }

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    const Move move = move_of(row);
    const int64_t values = int64_t{channels} * height * width;
    const uint8_t* image = pixels + row * values;
    threads.map(
        values,
        [&](int64_t i, float& to) {
          const int line = static_cast<int>(i) / width;
          const int y = source(line % height + move.down, height);
          const int x = source_column(move, static_cast<int>(i) % width);
          const int from = (line - line % height + y) * width + x;
          to = y < 0 || x < 0 ? 0 : image[from] / 255.0F;
        },
        images + row * values);
  }
};

}  // namespace temper::kernels::bodies
