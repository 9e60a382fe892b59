#pragma once

#include <temper/kernels/cpu/pointwise.h>

/// The transforms of Winograd's convolution F(m×m, 3×3) (Lavin and Gray, 2016), compiled for each
/// instruction set and chosen at run time.
namespace temper::kernels::cpu {

/// Tiles [begin, end) of channels-last maps, counted by sample, row and column.
struct TileSpan {
  /// The side m of a tile of outputs: 2 or 4.
  int64_t side;
  int64_t height;
  int64_t width;
  /// A multiple of kWidestVector.
  int64_t channels;
  int64_t begin;
  int64_t end;
  /// Tile `begin` in the first of (m + 2)² matrices with one row for each tile.
  float* transformed;
  int64_t matrix_stride;
};

void transform_inputs(const TileSpan& tiles, const float* maps);

/// Each output goes through `layer` in that direction, as if it were read from `layer.in`.
void transform_outputs(const TileSpan& tiles, const PointwiseSpan& layer, bool backward);

}  // namespace temper::kernels::cpu
