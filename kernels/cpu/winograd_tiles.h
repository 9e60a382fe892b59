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
  void* transformed;
  int64_t matrix_stride;
  /// Whether `transform_inputs` writes bf16. All else is in floats.
  bool bf16 = false;
};

void transform_inputs(const TileSpan& tiles, const float* maps);

/// Each output goes through `layer` in that direction, as if it were read from `layer.in`.
void transform_outputs(const TileSpan& tiles, const PointwiseSpan& layer, bool backward);

/// The transpose of `transform_outputs`, for the weights' gradient.
void transform_gradients(const TileSpan& tiles, const float* maps);

/// Elements [begin, end) of planes that are `plane` elements apart: nine for the places of a
/// kernel, and (m + 2)² for the transformed ones. All three are multiples of kWidestVector.
struct KernelSpan {
  int64_t side;
  float* kernels;
  void* transformed;
  int64_t plane;
  int64_t begin;
  int64_t end;
  bool bf16 = false;
  /// Turns each kernel by half a turn, as the backward pass needs it.
  bool turned = false;
};

void transform_kernels(const KernelSpan& span);
/// The transpose of `transform_kernels`, which reads floats and gives the weights' gradient.
void gather_kernels(const KernelSpan& span);

}  // namespace temper::kernels::cpu
