#pragma once

#include <temper/kernels/bodies/packed.h>

namespace temper::kernels::bodies {

/// Between float N×C×H×W images and the first convolution's maps, which are channels-last and
/// padded to one group of channels. It normalises before it rounds. A row is an image.
template <class Stored>
struct ImageLayout {
  float* images;
  Stored* maps;
  /// The scale and the shift have a value for each channel, and may be null.
  const float* scale;
  const float* shift;
  int channels;
  int pixels;
  /// Otherwise a gradient goes from the maps to the images.
  bool forward;

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    threads.map(pixels, [&](int64_t pixel) {
      float* first = images + row * channels * pixels + pixel;
      const auto group = static_cast<uint32_t>(row * pixels + pixel);
      float value[kGroup] = {};
      if (!forward) WholeGroups().load(read_only(maps), group).unpack(value);
      for (int64_t k = 0; k < kGroup; ++k) {
        if (k >= channels) continue;
        const float factor = scale ? scale[k] : 1;
        if (forward) {
          value[k] = first[k * pixels] * factor + (shift ? shift[k] : 0);
        } else {
          first[k * pixels] = value[k] * factor;
        }
      }
      if (forward) WholeGroups().store(maps, group, value);
    });
  }
};

}  // namespace temper::kernels::bodies
