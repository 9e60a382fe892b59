#pragma once

#include <temper/kernels/bodies/epilogue.h>
#include <temper/kernels/hopper/tiling.h>

#include <variant>

namespace temper::kernels::hopper {

using AnyEpilogue =
    std::variant<bodies::Epilogue<c10::BFloat16, true>, bodies::Epilogue<c10::BFloat16, false>,
                 bodies::Epilogue<c10::Half, true>, bodies::Epilogue<c10::Half, false>>;

struct Operands {
  /// The input is channels-last, with channels in multiples of eight.
  const void* input;
  /// The weights, as `bodies::PackWeights` leaves them.
  const void* weights;
  AnyEpilogue epilogue;
};

/// Whether this build has the kernel.
bool is_built();

/// Starts the kernel in `stream`, a cudaStream_t of a device of compute capability 9.0.
void enqueue(const Problem& problem, const Tiling& tiling, const Operands& operands,
             int multiprocessors, void* stream);

}  // namespace temper::kernels::hopper
