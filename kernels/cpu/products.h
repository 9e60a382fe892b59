#pragma once

#include <temper/kernels/cpu/pointwise.h>

/// Temper's own GEMM in floats, compiled for each instruction set and chosen at run time. A call
/// costs nothing to set up and uses one thread, which suits the small products of narrow layers.
///
/// Weights come in panels of kWidestVector outputs, with one row for each input.
namespace temper::kernels::cpu {

/// Rows are computed so many at a time. Six of two vectors fill twelve of AVX2's registers.
constexpr int64_t kProductRows = 6;

/// A product of dense row-major matrices.
struct MatrixProduct {
  const float* left;
  const float* panels;
  float* result;
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
};

void multiply(const MatrixProduct& product);

/// The most places that a kernel may have.
constexpr int64_t kMostTaps = 49;

/// A convolution as a GEMM whose rows are gathered from channels-last maps (Dukhan, 2019).
struct PixelProduct {
  const float* maps;
  /// A panel has the rows of all channels for the first tap, then those for the second, and so on.
  const float* panels;
  /// As many zeros as there are channels.
  const float* zeros;
  int64_t taps;
  int64_t channels;
  int64_t outputs;
  /// For each output pixel, `sources_stride` apart: the pixel that each tap reads, or -1 for zeros.
  const int32_t* sources;
  int64_t sources_stride;
  /// The numbers of pixels in one sample's input and output maps.
  int64_t input_pixels;
  int64_t output_pixels;
  /// The `count` output pixels to compute in each sample. Of all those, this is [begin, end).
  const int32_t* pixels;
  int64_t count;
  int64_t begin;
  int64_t end;
};

/// Each output goes through `layer` in that direction, as if it were read from `layer.in`.
void convolve_pixels(const PixelProduct& product, const PointwiseSpan& layer, bool backward);

}  // namespace temper::kernels::cpu
