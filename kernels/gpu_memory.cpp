#include <temper/kernels/gpu.h>

#include <ATen/Context.h>
#include <c10/core/CachingDeviceAllocator.h>

namespace temper::kernels {

// Through libtorch's general interface, so that it serves GPUs without Temper's kernels too.
GpuMemory gpu_memory(at::Device device) {
  at::globalContext().lazyInitDevice(device.type());  // the allocator has no statistics before
  auto& allocator = *c10::getDeviceAllocator(device.type());
  const auto free = static_cast<int64_t>(allocator.getMemoryInfo(device.index()).first);
  const auto statistics = allocator.getDeviceStats(device.index());
  const auto& allocated = statistics.allocated_bytes[0];
  return {free, allocated.current, allocated.peak, statistics.reserved_bytes[0].peak};
}

}  // namespace temper::kernels
