#pragma once

#include <c10/macros/Macros.h>

#include <array>
#include <cstdint>

/// A convolution, or its input gradient, as an implicit GEMM on Hopper's tensor cores.
///
/// A tile is a box of output pixels times some output channels. For each chunk of 64 input channels
/// and each column of the kernel, the box of input pixels is copied to shared memory once, with a
/// line more above and below. The taps of that column then read it at different heights, so a 3×3
/// layer reads its input three times and not nine.
namespace temper::kernels::hopper {

/// What is multiplied: in the input gradient, `inputs` are the convolution's output channels.
struct Problem {
  int images;
  /// Channels, height and width of the tensor that is read, and of the one that is written.
  std::array<int, 3> input;
  std::array<int, 3> output;
  std::array<int, 2> kernel;
  std::array<int, 2> padding;
  int stride;
  bool transposed;
};

struct TileSize {
  int pixels;
  int channels;

  bool operator==(const TileSize&) const = default;
};
/// The tile sizes that the kernel is compiled for.
inline constexpr std::array<TileSize, 6> kTileSizes{
    {{128, 160}, {128, 128}, {256, 64}, {128, 64}, {64, 128}, {256, 32}}};

constexpr int kWidestTile = 160;

constexpr int kLineBytes = 128;
constexpr int kMostInputSlots = 8;
constexpr int kMostWeightSlots = 16;
/// What is left of a block's 227 KiB of shared memory beside barriers and per-channel values.
constexpr int kSlotBytes = 222 * 1024;

struct Tap {
  /// Where the copied box starts, from the tile's first pixel.
  int right;
  int down;
  /// The line of that box at which this tap reads, and its place in the packed weights.
  int line;
  int weight;
  /// Whether this tap is the first or the last to read its box.
  bool first;
  bool last;
};

/// A strided convolution's input gradient has other taps for each offset within the stride.
struct Phase {
  int x;
  int y;
  int first_tap;
  int taps;
  int boxes;
};

struct Tile {
  int phase;
  int image;
  int y;
  int x;
  int channel;
};

struct Tiling {
  Tiling(const Problem& problem, TileSize tile);

  /// Clock cycles, roughly. It chooses the tile size where nothing is timed.
  int64_t estimated_cost(int multiprocessors) const;

  C10_HOST_DEVICE int tiles() const { return phase_count * tiles_y * tiles_x * tiles_n * tiles_c; }
  /// Phases change last, so that every multiprocessor gets some of each.
  C10_HOST_DEVICE Tile tile(int index) const {
    const auto next = [&index](int count) {
      const int digit = index % count;
      index /= count;
      return digit;
    };
    const int channel = next(tiles_c) * size.channels;
    const int x = next(tiles_x) << log_width;
    const int y = next(tiles_y) << log_height;
    const int image = next(tiles_n) << log_images;
    return {index, image, y, x, channel};
  }

  /// The output pixel of a tile's `row`, counted through the whole tensor; -1 if it is outside.
  C10_HOST_DEVICE int pixel(const Tile& at, int row) const {
    const int x = (at.x + (row & ((1 << log_width) - 1))) * write_stride + phases[at.phase].x;
    const int n = at.image + (row >> log_width & ((1 << log_images) - 1));
    const int y = (at.y + (row >> (log_width + log_images))) * write_stride + phases[at.phase].y;
    return x < width && y < height && n < images ? (n * height + y) * width + x : -1;
  }

  /// The bytes in one line of a box, which has a pixel for each of the box's columns and images.
  C10_HOST_DEVICE int line_bytes() const { return kLineBytes << (log_width + log_images); }
  C10_HOST_DEVICE int box_lines() const { return (1 << log_height) + halo; }
  C10_HOST_DEVICE int box_bytes() const { return box_lines() * line_bytes(); }
  /// An offset into the packed weights, in lines of 128 bytes.
  C10_HOST_DEVICE int weight_line(int chunk, const Tap& tap, int channel) const {
    return (chunk * kernel_taps + tap.weight) * ((channels + 31) / 32 * 32) + channel;
  }

  TileSize size;
  int images;
  int channels;
  int height;
  int width;
  int read_stride;
  int write_stride;
  int kernel_taps;
  int chunks;
  /// Products of 16 input channels in the last chunk; the others have four.
  int last_steps;

  int phase_count = 0;
  Phase phases[4] = {};
  Tap taps[9] = {};
  int halo = 0;

  /// The box. Columns change fastest, then images, then lines.
  int log_width = 0;
  int log_images = 0;
  int log_height = 0;
  int tiles_x = 0;
  int tiles_y = 0;
  int tiles_n = 0;
  int tiles_c = 0;

  /// The lengths of the two queues in shared memory.
  int input_slots = 0;
  int weight_slots = 0;

 private:
  void list_taps(const Problem& problem);
  void choose_box();
};

}  // namespace temper::kernels::hopper
