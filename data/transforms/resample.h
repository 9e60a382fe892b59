#pragma once

#include <temper/io/formats/picture.h>

#include <vector>

namespace temper::data {

enum class Interpolation : uint8_t { bilinear, bicubic };

/// What becomes of an image: a `source` box is scaled to a size, and a `window` is cut from that.
/// Where the window reaches beyond the scaled image, it is black.
struct Framing {
  io::Box source;
  int64_t scaled_height;
  int64_t scaled_width;
  io::Box window;
  Interpolation interpolation = Interpolation::bilinear;
};

/// Gives the bytes of Pillow's antialiased resize, but computes only those in the window.
class Resampler {
 public:
  explicit Resampler(const Framing& framing);

  /// The part of the image that it reads.
  io::Box needed() const;
  /// Writes the window as planes, channels × height × width.
  void write(const io::Picture& picture, int64_t channels, uint8_t* planes) const;

  /// Along one axis: each output's weights, in fixed point, for `taps` inputs from its first.
  struct Filter {
    int64_t taps = 0;
    std::vector<int64_t> firsts = {};
    std::vector<int32_t> weights = {};
    /// The window's black places before the first output.
    int64_t padding = 0;
  };

 private:
  Framing framing_;
  Filter down_;
  Filter across_;
};

}  // namespace temper::data
