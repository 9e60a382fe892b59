#pragma once

#include <temper/kernels/bodies/packed.h>

namespace temper::kernels::bodies {

/// Lays a convolution's weights out as the implicit GEMM wants them in shared memory, so that a
/// tile of them is one contiguous copy: [chunk of 64 inputs][tap][output][input within the chunk].
///
/// Each line of 128 bytes is swizzled as Hopper's tensor cores read it. Within 32 lines, the
/// outputs are ordered so that a thread's accumulators hold eight neighbouring channels.
template <class Stored>
struct PackWeights {
  static constexpr int kChunk = 64;
  static constexpr int kLinesInBlock = 32;

  Stored* packed;
  const float* weight;
  /// A factor for each of the convolution's own output channels; may be null.
  const float* scale;
  /// Whether to pack for the input gradient, whose outputs are the convolution's inputs.
  bool transposed;
  int outputs;
  int inputs;
  int kernel_height;
  int kernel_width;
  /// The strides of `weight` by output, input, row and column.
  int64_t strides[4];

  C10_HOST_DEVICE static int channel_of(int line) {
    return line / 32 * 32 + line % 8 / 2 * 8 + line % 32 / 8 * 2 + line % 2;
  }
  C10_HOST_DEVICE int blocks_in_tap() const {
    return (outputs + kLinesInBlock - 1) / kLinesInBlock;
  }
  int blocks() const {
    return (inputs + kChunk - 1) / kChunk * kernel_height * kernel_width * blocks_in_tap();
  }

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    const int block = static_cast<int>(row);
    const int tap = block / blocks_in_tap() % (kernel_height * kernel_width);
    const int chunk = block / blocks_in_tap() / (kernel_height * kernel_width);
    const float* source =
        weight + tap / kernel_width * strides[2] + tap % kernel_width * strides[3];
    threads.map(kLinesInBlock * kGroup, [&](int64_t index) {
      // Neighbouring threads read neighbours in a channels-last weight.
      const int i = static_cast<int>(index);
      const int line = transposed ? i % kLinesInBlock : i / kGroup;
      const int group = transposed ? i / kLinesInBlock : i % kGroup;
      const int output = block % blocks_in_tap() * kLinesInBlock + channel_of(line);
      Wide<Stored> values[kGroup] = {};
      for (int k = 0; k < kGroup; ++k) {
        const int input = chunk * kChunk + group * kGroup + k;
        if (output >= outputs || input >= inputs) continue;
        values[k] = source[output * strides[0] + input * strides[1]] *
                    (scale ? scale[transposed ? input : output] : 1);
      }
      WholeGroups().store(packed, (block * kLinesInBlock + line) * kGroup + (group ^ line % 8),
                          values);
    });
  }
};

}  // namespace temper::kernels::bodies
