#pragma once

#include <c10/core/Device.h>

#include <array>
#include <string>

namespace temper::kernels {

/// How much of Temper's own a GPU uses. Each level adds to the one before.
enum class GpuLevel : uint8_t {
  /// ATen alone.
  plain,
  kernels,
  graphs,
  /// Plans from cuDNN's graph API.
  cudnn,
  /// Temper's own convolution.
  hopper,
};
inline constexpr std::array kGpuLevelNames{"plain", "kernels", "graphs", "cudnn", "hopper"};
inline constexpr const char* kGpuLevelVariable = "TEMPER_GPU_LEVEL";

inline std::string name_of(GpuLevel level) { return kGpuLevelNames.at(static_cast<size_t>(level)); }

/// What the environment asks for. It is read once.
GpuLevel requested_gpu_level();

/// The highest level up to the requested one that this build has for the device. A CPU's is
/// `plain`.
GpuLevel gpu_level(at::Device device);

inline bool uses_gpu_kernels(at::Device device) { return gpu_level(device) >= GpuLevel::kernels; }

/// A sentence that names the next lower level, for an error that a GPU has reported. It is empty
/// for other errors, and if no level above `plain` is in use.
std::string advice_for_fault(const std::exception& error);

/// Call it while handling an exception, before trying another way. It throws again where none would
/// help: the GPU's memory is full, or a kernel has faulted, after which all calls fail.
void rethrow_if_hopeless(at::Device device);

}  // namespace temper::kernels
