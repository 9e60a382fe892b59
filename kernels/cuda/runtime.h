#pragma once

#include <temper/kernels/bodies/all.h>

#include <c10/core/Device.h>

namespace temper::kernels::cuda {

/// One block for each row, in the device's current stream.
void launch_blocks(const bodies::Any& body, c10::Device device, int64_t rows);

/// The current cudaStream_t.
void* current_stream(c10::Device device);

/// The part of `launch_blocks` that nvcc compiles. `stream` is a cudaStream_t.
void enqueue(const bodies::Any& body, unsigned rows, void* stream);

/// Whether the current device can load the kernels that nvcc has compiled.
bool kernels_load();

}  // namespace temper::kernels::cuda
