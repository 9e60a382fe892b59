#include <temper/kernels/hopper/tiling.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

namespace temper::kernels::hopper {
namespace {

int divide_up(int count, int size) { return (count + size - 1) / size; }

/// Along one axis: a position in the kernel, and where it reads from an output pixel's place.
struct Reach {
  int position;
  int offset;
};

/// The reaches of one phase along an axis, in rising order of offset.
std::vector<Reach> reaches(const Problem& problem, int axis, int phase) {
  std::vector<Reach> found;
  for (int position = 0; position < problem.kernel[axis]; ++position) {
    const int back = phase + problem.padding[axis] - position;
    if (!problem.transposed) {
      found.push_back({position, position - problem.padding[axis]});
    } else if (back % problem.stride == 0) {
      found.insert(found.begin(), {position, back / problem.stride});
    }
  }
  return found;
}

}  // namespace

Tiling::Tiling(const Problem& problem, TileSize tile)
    : size(tile),
      images(problem.images),
      channels(problem.output[0]),
      height(problem.output[1]),
      width(problem.output[2]),
      read_stride(problem.transposed ? 1 : problem.stride),
      write_stride(problem.transposed ? problem.stride : 1),
      kernel_taps(problem.kernel[0] * problem.kernel[1]),
      chunks(divide_up(problem.input[0], 64)),
      last_steps(divide_up(problem.input[0] - 64 * (chunks - 1), 16)),
      tiles_c(divide_up(channels, tile.channels)) {
  list_taps(problem);
  choose_box();

  int boxes = 0;
  for (const Phase& phase : phases) boxes += phase.boxes;
  const int weight_bytes = size.channels * kLineBytes;
  const int for_each_box = box_bytes() + weight_bytes * kernel_taps / boxes;
  input_slots = std::clamp(divide_up(kSlotBytes, for_each_box), 2, kMostInputSlots);
  while (input_slots > 2 && kSlotBytes - input_slots * box_bytes() < 4 * weight_bytes)
    --input_slots;
  weight_slots =
      std::min((kSlotBytes - input_slots * box_bytes()) / weight_bytes, kMostWeightSlots);
}

void Tiling::list_taps(const Problem& problem) {
  for (int count = 0; phase_count < write_stride * write_stride; ++phase_count) {
    Phase& phase = phases[phase_count];
    phase = {phase_count % write_stride, phase_count / write_stride, count, 0, 0};
    const auto rows = reaches(problem, 0, phase.y);
    for (const Reach& column : reaches(problem, 1, phase.x)) {
      // Rows that are a whole stride apart read the same box.
      for (size_t top = 0; top < std::min<size_t>(read_stride, rows.size()); ++top, ++phase.boxes) {
        for (size_t row = top; row < rows.size(); row += read_stride, ++phase.taps) {
          const int line = (rows[row].offset - rows[top].offset) / read_stride;
          halo = std::max(halo, line);
          taps[count++] = {column.offset, rows[top].offset,
                           line,          rows[row].position * problem.kernel[1] + column.position,
                           row == top,    row + read_stride >= rows.size()};
        }
      }
    }
  }
}

/// The one that copies and multiplies least. A line must be a multiple of eight pixels, because the
/// tensor cores' swizzle repeats after that many.
void Tiling::choose_box() {
  const int bits = std::countr_zero(static_cast<unsigned>(size.pixels));
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int h = bits - 3; h >= 0; --h) {
    for (int w = std::min(bits - h, 6); w >= 0; --w) {
      const int x = divide_up(divide_up(width, write_stride), 1 << w);
      const int y = divide_up(divide_up(height, write_stride), 1 << h);
      const int n = divide_up(images, 1 << (bits - h - w));
      const int copied = ((1 << h) + halo) << (bits - h);
      const int64_t cost = int64_t{x} * y * n * (copied + size.pixels);
      if (cost >= least || copied > 2 * size.pixels) continue;
      least = cost;
      log_width = w, log_height = h, log_images = bits - h - w;
      tiles_x = x, tiles_y = y, tiles_n = n;
    }
  }
}

int64_t Tiling::estimated_cost(int multiprocessors) const {
  constexpr int kProductsInCycle = 2048;
  constexpr int kBytesInCycle = 40;
  constexpr int kOutputsInCycle = 6;
  int64_t products = 0;
  int64_t bytes = 0;
  for (const Phase& phase : phases) {
    products += int64_t{phase.taps} * (64 * (chunks - 1) + 16 * last_steps) * size.pixels *
                std::max(size.channels, 80);  // narrower ones wait for shared memory
    bytes +=
        int64_t{chunks} * (phase.boxes * box_bytes() + phase.taps * size.channels * kLineBytes);
  }
  const int64_t epilogue = size.pixels * size.channels / kOutputsInCycle;
  const int64_t each = std::max(products / kProductsInCycle, bytes / kBytesInCycle) / phase_count;
  return divide_up(tiles(), multiprocessors) * std::max(each, epilogue / 2) + epilogue;
}

}  // namespace temper::kernels::hopper
