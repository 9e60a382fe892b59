// As much of CUDA's language and runtime as lets a host compiler take Temper's .cu files.
#pragma once

#include <temper/tests/simulated_gpu/device/simulator.h>
#include <temper/tests/simulated_gpu/temper/fibres.h>
#include <temper/tests/simulated_gpu/temper/hopper_model.h>

#include <tuple>

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's own names
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

inline void __syncthreads() { simulated_gpu::fibres::sync_block(); }
inline void __trap() { throw std::logic_error("it has trapped"); }

inline unsigned __shfl_sync(unsigned /*mask*/, unsigned value, int lane) {
  return simulated_gpu::fibres::from_lane(value, lane);
}

inline unsigned __shfl_down_sync(unsigned /*mask*/, unsigned value, int distance) {
  const unsigned lane = threadIdx.x % 32;
  return simulated_gpu::fibres::from_lane(value, lane + distance < 32 ? lane + distance : lane);
}
// NOLINTEND(bugprone-reserved-identifier)

#define CUDART_VERSION 13000
using cudaStream_t = void*;
enum : uint8_t {
  cudaSuccess,
  cudaEnableDefault,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaLaunchAttributeProgrammaticStreamSerialization
};

struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val = {};
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

struct cudaFuncAttributes {};

int cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, auto /*kernel*/) {
  return cudaSuccess;
}

int cudaFuncSetAttribute(auto /*kernel*/, int /*attribute*/, size_t bytes) {
  return bytes > simulated_gpu::hopper::Multiprocessor::kMostShared ? 1 : 0;
}

int cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, auto kernel, const auto&... arguments) {
  const std::tuple copies(arguments...);
  simulated_gpu::launch(std::as_bytes(std::span(&copies, 1)), [=, shape = *launch] {
    simulated_gpu::hopper::multiprocessor.run(shape.gridDim.x, shape.blockDim.x,
                                              shape.dynamicSmemBytes,
                                              [&] { std::apply(kernel, copies); });
  });
  return cudaSuccess;
}
