#pragma once

#include <temper/kernels/cpu/onednn.h>
#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/cpu/winograd_tiles.h>
#include <temper/kernels/layers.h>
#include <temper/kernels/workspace.h>

namespace temper::kernels::cpu {

/// How Winograd's convolution cuts maps of one size into tiles.
struct Tiling {
  /// The most that go through one product which all threads share.
  static constexpr int64_t kSharedTiles = 128;

  int64_t height;
  int64_t width;
  /// Whichever needs fewer products.
  int64_t side = 36 * tiles_of(4) < 16 * tiles_of(2) ? 4 : 2;

  int64_t tiles_of(int64_t size) const {
    return ((height + size - 1) / size) * ((width + size - 1) / size);
  }
  int64_t tiles(int64_t batch) const { return batch * tiles_of(side); }
  int64_t positions() const { return (side + 2) * (side + 2); }

  /// A matrix for each position, with a row for each of `rows` tiles. The gap between them keeps
  /// them out of one another's cache sets.
  static int64_t matrix_stride(int64_t rows, int64_t channels) {
    return rows * channels + 2 * kWidestVector;
  }
  dnnl::memory::desc matrices(int64_t rows, int64_t channels, dnnl::memory::data_type type) const {
    return {{positions(), rows, channels}, type, {matrix_stride(rows, channels), channels, 1}};
  }

  /// Calls `transform` on tiles [begin, end), of which `begin` has the first row at `rows`.
  template <class Transform>
  void in_parallel(int64_t begin, int64_t end, void* rows, int64_t channels, int64_t stride,
                   bool bf16, const Transform& transform) const {
    parallel_for(end - begin, positions() * channels, [&](int64_t first, int64_t last) {
      transform(TileSpan{side, height, width, channels, begin + first, begin + last,
                         static_cast<char*>(rows) + first * channels * (bf16 ? 2 : 4), stride,
                         bf16});
    });
  }
};

/// The gradient of a 3×3 kernel, channels-last, by the transpose of Winograd's algorithm.
at::Tensor winograd_weight_gradient(const at::Tensor& input, const at::Tensor& gradient,
                                    Workspace& workspace);

}  // namespace temper::kernels::cpu
