// One block on each multiprocessor works through its share of the tiles. One thread copies boxes
// and weights into two queues in shared memory. Two warpgroups take tiles in turn, so that one
// multiplies while the other runs its epilogue.
#include <temper/kernels/hopper/implicit_gemm.h>
#include <temper/kernels/hopper/instructions.cuh>

#include <cudaTypedefs.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace temper::kernels::hopper {
namespace {

using bodies::kGroup;

constexpr int kWarpgroup = 128;

struct alignas(1024) Shared {
  uint8_t slots[kSlotBytes];
  /// For each warpgroup: bias, scale and shift.
  alignas(16) float by_channel[2][3][kWidestTile];
  /// For each slot: whether it is full, and whether it is empty.
  uint64_t input_barriers[kMostInputSlots][2];
  uint64_t weight_barriers[kMostWeightSlots][2];
  /// For each warpgroup: whether all of its threads have come, and whether it may multiply.
  uint64_t warpgroup_barriers[2][2];
};

/// Every wait between threads is of this kind. It traps after 9 to 13 seconds, so that a wrong
/// count gives an error and no hang.
__device__ inline void mbarrier_wait(uint32_t barrier, uint32_t parity) {
  if (mbarrier_try_wait(barrier, parity)) return;
  const uint32_t began = slow_clock();
  while (!mbarrier_try_wait(barrier, parity)) {
    if (slow_clock() - began > 2) __trap();
  }
}

/// Describes a matrix whose lines are 128 swizzled bytes, with 1024 bytes from each eight lines to
/// the next eight.
__device__ inline uint64_t matrix_descriptor(uint32_t address) {
  return (address & 0x3FFFF) >> 4 | uint64_t{1} << 16 | uint64_t{1024 >> 4} << 32 |
         uint64_t{1} << 62;
}

/// One thread's place in a ring of slots.
struct Queue {
  uint32_t slots;
  uint32_t barriers;
  int slot_bytes;
  int length;
  int slot = 0;
  uint32_t lap = 0;

  __device__ uint32_t data() const { return slots + slot * slot_bytes; }
  __device__ uint32_t full() const { return barriers + 16 * slot; }
  __device__ uint32_t empty() const { return full() + 8; }

  __device__ void advance() {
    if (++slot < length) return;
    slot = 0;
    lap ^= 1;
  }

  __device__ void skip(int count) {
    lap ^= (slot + count) / length & 1;
    slot = (slot + count) % length;
  }

  /// Waits until the slot is empty, and announces the copy that will fill it.
  __device__ void claim() const {
    mbarrier_wait(empty(), lap ^ 1);
    mbarrier_expect(full(), slot_bytes);
  }
};

__device__ inline void produce(const Tiling& tiling, const CUtensorMap& input,
                               const uint8_t* packed, Queue boxes, Queue weights) {
  for (int index = blockIdx.x; index < tiling.tiles(); index += gridDim.x) {
    const Tile tile = tiling.tile(index);
    const Phase& phase = tiling.phases[tile.phase];
    for (int chunk = 0; chunk < tiling.chunks; ++chunk) {
      for (int i = 0; i < phase.taps; ++i) {
        const Tap& tap = tiling.taps[phase.first_tap + i];
        if (tap.first) {
          boxes.claim();
          copy_box(boxes.data(), input, 64 * chunk, tile.x * tiling.read_stride + tap.right,
                   tile.image, tile.y * tiling.read_stride + tap.down, boxes.full());
          boxes.advance();
        }
        weights.claim();
        copy_bytes(weights.data(),
                   packed + size_t{kLineBytes} * tiling.weight_line(chunk, tap, tile.channel),
                   weights.slot_bytes, weights.full());
        weights.advance();
      }
    }
  }
}

/// A warpgroup's work on one tile. A thread has two rows of each 64, and in them eight neighbouring
/// channels of each 32.
template <class Stored, bool kForward, int kPixels, int kChannels>
struct Consumer {
  using Epilogue = bodies::Epilogue<Stored, kForward>;
  static constexpr int kBlocks = kPixels / 64;
  static constexpr int kRows = 2 * kBlocks;
  static constexpr int kGroups = kRows * kChannels / 32;
  /// Groups whose operands are on their way, as far as registers allow.
  static constexpr int kAhead = kPixels * kChannels > 128 * 128 ? 6 : 8;

  const Tiling& tiling;
  const Epilogue& epilogue;
  const Tile tile;
  const int thread = threadIdx.x % kWarpgroup;
  float sums[kBlocks][kChannels / 2] = {};
  /// Each row's first group in the output; negative outside it.
  int rows[kRows] = {};

  __device__ bool is_inside(int i) const {
    return rows[i % kRows] >= 0 &&
           tile.channel + i / kRows * 32 + thread % 4 * kGroup < tiling.channels;
  }
  __device__ uint32_t group(int i) const { return rows[i % kRows] + i / kRows * 4; }

  __device__ void prepare(float (&by_channel)[3][kWidestTile]) {
    const float* sources[] = {epilogue.bias, epilogue.scale, epilogue.shift};
#pragma unroll
    for (int kind = 0; kind < 3; ++kind) {
      for (int c = thread; c < kChannels; c += kWarpgroup) {
        if (sources[kind] && tile.channel + c < tiling.channels)
          by_channel[kind][c] = sources[kind][tile.channel + c];
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int pixel =
          tiling.pixel(tile, i / 2 * 64 + thread / 32 * 16 + i % 2 * 8 + thread % 32 / 4);
      rows[i] =
          pixel < 0 ? -1 : pixel * (tiling.channels / kGroup) + tile.channel / kGroup + thread % 4;
    }
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (!is_inside(i)) continue;
      if (epilogue.added) prefetch_to_l2(epilogue.added + size_t{kGroup} * group(i));
      if (!kForward && epilogue.saved) prefetch_to_l2(epilogue.saved + size_t{kGroup} * group(i));
      if (!kForward && epilogue.mask && i < kRows) prefetch_to_l2(epilogue.mask + group(i));
    }
  }

  /// Calls `issued` as soon as the tensor cores have all of this tile's work.
  template <class Issued>
  __device__ void multiply(Queue& boxes, Queue& weights, const Issued& issued) {
    const Phase& phase = tiling.phases[tile.phase];
    // The slots that the products under way still read; 0 for none.
    uint32_t held_box = 0;
    uint32_t held_weights = 0;
    const auto release = [&] {
      if (thread % 32 != 0) return;
      if (held_box != 0) mbarrier_arrive(held_box);
      if (held_weights != 0) mbarrier_arrive(held_weights);
    };
    for (auto& block : sums) pin(block);
    for (int chunk = 0; chunk < tiling.chunks; ++chunk) {
      const int steps = chunk + 1 < tiling.chunks ? 4 : tiling.last_steps;
      for (int i = 0; i < phase.taps; ++i) {
        const Tap& tap = tiling.taps[phase.first_tap + i];
        const uint64_t left = matrix_descriptor(boxes.data() + tap.line * tiling.line_bytes());
        const uint64_t right = matrix_descriptor(weights.data());
        if (tap.first) mbarrier_wait(boxes.full(), boxes.lap);
        mbarrier_wait(weights.full(), weights.lap);
        if (steps == 4) {
          issue<4>(left, right);
        } else if (steps == 3) {
          issue<3>(left, right);
        } else if (steps == 2) {
          issue<2>(left, right);
        } else {
          issue<1>(left, right);
        }
        wgmma_wait<1>();
        release();
        held_weights = weights.empty();
        held_box = tap.last ? boxes.empty() : 0;
        weights.advance();
        if (tap.last) boxes.advance();
      }
    }
    issued();
    wgmma_wait<0>();
    release();
    for (auto& block : sums) pin(block);
  }

  template <int kSteps>
  __device__ void issue(uint64_t left, uint64_t right) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {  // descriptors count in 16 bytes
        // NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets in shared
        // memory
        wgmma<Stored>(sums[block], left + block * 64 * kLineBytes / 16 + 2 * step,
                      right + 2 * step);
        // NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
      }
    }
    wgmma_commit();
  }

  __device__ void finish(const float (&by_channel)[3][kWidestTile]) {
    const bodies::WholeGroups groups;
    typename Epilogue::Operands operands[kGroups] = {};
#pragma unroll
    for (int i = -kAhead; i < kGroups; ++i) {
      if (i + kAhead < kGroups && is_inside(i + kAhead))
        operands[i + kAhead] = epilogue.fetch(groups, group(i + kAhead));
      if (i < 0 || !is_inside(i)) continue;
      float value[kGroup];
#pragma unroll
      for (int k = 0; k < kGroup; ++k)
        value[k] = sums[i % kRows / 2][i / kRows * 16 + k / 2 * 4 + i % 2 * 2 + k % 2];
      epilogue.finish(groups, group(i), value, operands[i], [&](int kind) {
        return groups.load(by_channel[kind], i / kRows * 4 + thread % 4);
      });
    }
  }
};

template <class Stored, bool kForward, int kPixels, int kChannels>
__global__ void __launch_bounds__(3 * kWarpgroup, 1)
    implicit_gemm(const __grid_constant__ Tiling tiling, const __grid_constant__ CUtensorMap input,
                  const uint8_t* packed,
                  const __grid_constant__ bodies::Epilogue<Stored, kForward> epilogue) {
  Shared& shared = *static_cast<Shared*>(dynamic_shared_memory());
  Queue boxes{shared_address(shared.slots), shared_address(shared.input_barriers),
              tiling.box_bytes(), tiling.input_slots};
  Queue weights{boxes.slots + boxes.length * boxes.slot_bytes,
                shared_address(shared.weight_barriers), kChannels * kLineBytes,
                tiling.weight_slots};
  const auto among_own = [&](int warpgroup) {
    return shared_address(shared.warpgroup_barriers) + 16 * warpgroup;
  };
  const auto turn_of = [&](int warpgroup) { return among_own(warpgroup) + 8; };
  if (threadIdx.x == 0) {
    for (int slot = 0; slot < kMostInputSlots + kMostWeightSlots; ++slot) {
      mbarrier_init(boxes.barriers + 16 * slot, 1);
      mbarrier_init(boxes.barriers + 16 * slot + 8, kWarpgroup / 32);
    }
    for (int i = 0; i < 4; ++i) mbarrier_init(among_own(0) + 8 * i, kWarpgroup);
    fence_async_proxy();
    prefetch_map(input);
  }
  __syncthreads();
  overlap_with_neighbouring_kernels();

  const int role = __shfl_sync(~0U, threadIdx.x / kWarpgroup, 0);
  if (role == 2) {
    lower_registers_to<40>();
    if (threadIdx.x % kWarpgroup == 0) produce(tiling, input, packed, boxes, weights);
  } else {
    raise_registers_to<232>();
    // A warpgroup meets twice for each tile, so the parities are always 0 and then 1.
    const auto meet = [&](uint32_t parity) {
      mbarrier_arrive(among_own(role));
      mbarrier_wait(among_own(role), parity);
    };
    for (int index = blockIdx.x, turn = 0; index < tiling.tiles(); index += gridDim.x, ++turn) {
      const Tile tile = tiling.tile(index);
      if (turn % 2 != role) {
        boxes.skip(tiling.chunks * tiling.phases[tile.phase].boxes);
        weights.skip(tiling.chunks * tiling.phases[tile.phase].taps);
        continue;
      }
      Consumer<Stored, kForward, kPixels, kChannels> consumer{tiling, epilogue, tile};
      meet(0);  // the last epilogue has read its values by channel
      consumer.prepare(shared.by_channel[role]);
      if (turn > 0) mbarrier_wait(turn_of(role), (turn - 1) / 2 % 2);
      consumer.multiply(boxes, weights, [&] {
        if (index + static_cast<int>(gridDim.x) < tiling.tiles())
          mbarrier_arrive(turn_of(1 - role));
      });
      meet(1);
      consumer.finish(shared.by_channel[role]);
    }
  }
}

void check(int status, const char* call) {
  if (status != 0)
    throw std::runtime_error(std::string(call) + " failed with " + std::to_string(status));
}

/// The input's axes in the order of a box: channels, columns, images, lines.
CUtensorMap map_of(const void* input, const Problem& problem, const Tiling& tiling) {
  static const auto encode = [] {
    void* found = nullptr;
    const char* name = "cuTensorMapEncodeTiled";
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault), name);
#else
    check(cudaGetDriverEntryPoint(name, &found, cudaEnableDefault), name);
#endif
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
  }();
  const cuuint64_t channels = problem.input[0];
  const cuuint64_t height = problem.input[1];
  const cuuint64_t width = problem.input[2];
  const cuuint32_t stride = tiling.read_stride;
  const cuuint64_t sizes[] = {channels, width, static_cast<cuuint64_t>(problem.images), height};
  const cuuint64_t bytes_apart[] = {2 * channels, 2 * channels * width * height,
                                    2 * channels * width};
  const cuuint32_t box[] = {64, stride << tiling.log_width, 1U << tiling.log_images,
                            stride * tiling.box_lines()};
  const cuuint32_t steps[] = {1, stride, 1, stride};
  CUtensorMap map;
  check(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(input), sizes,
               bytes_apart, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "cuTensorMapEncodeTiled");
  return map;
}

template <class Stored, bool kForward, size_t... kIndex>
auto kernel_for(TileSize size, const bodies::Epilogue<Stored, kForward>& /*epilogue*/,
                std::index_sequence<kIndex...> /*sizes*/) {
  constexpr std::array kKernels{
      implicit_gemm<Stored, kForward, kTileSizes[kIndex].pixels, kTileSizes[kIndex].channels>...};
  return kKernels.at(std::find(kTileSizes.begin(), kTileSizes.end(), size) - kTileSizes.begin());
}

}  // namespace

bool is_built() { return true; }

void enqueue(const Problem& problem, const Tiling& tiling, const Operands& operands,
             int multiprocessors, void* stream) {
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t launch{dim3(std::min(tiling.tiles(), multiprocessors)),
                                  dim3(3 * kWarpgroup),
                                  sizeof(Shared),
                                  static_cast<cudaStream_t>(stream),
                                  &early,
                                  1};
  std::visit(
      [&](const auto& epilogue) {
        const auto kernel =
            kernel_for(tiling.size, epilogue, std::make_index_sequence<kTileSizes.size()>());
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   sizeof(Shared)),
              "cudaFuncSetAttribute");
        check(cudaLaunchKernelEx(&launch, kernel, tiling, map_of(operands.input, problem, tiling),
                                 static_cast<const uint8_t*>(operands.weights), epilogue),
              "the implicit GEMM's launch");
      },
      operands.epilogue);
}

}  // namespace temper::kernels::hopper
