// Tells libtorch of the devices as this library loads.
#include "streams.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/env.h>

namespace at {

struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*none*/) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return deviceCount() > 0; }
  bool hasCUDA() const override { return isAvailable(); }
  bool hasPrimaryContext(DeviceIndex /*device*/) const override { return true; }
  int getNumGPUs() const override { return deviceCount(); }
  DeviceIndex deviceCount() const override {
    const auto listed = c10::utils::get_env("CUDA_VISIBLE_DEVICES").value_or("0,1");
    return listed.empty() ? 0 : listed.find(',') == std::string::npos ? 1 : simulated_gpu::kDevices;
  }
  DeviceIndex current_device() const override { return simulated_gpu::current_device(); }
  DeviceIndex getCurrentDevice() const override { return current_device(); }
  void deviceSynchronize(DeviceIndex device) const override {
    simulated_gpu::wait_for(device < 0 ? current_device() : device, "all work");
  }

  const Generator& getDefaultGenerator(DeviceIndex device) const override {
    return simulated_gpu::default_generator(device);
  }
  Generator getNewGenerator(DeviceIndex device) const override {
    return simulated_gpu::new_generator(device);
  }

  Device getDeviceFromPtr(void* place) const override {
    return {kCUDA, static_cast<DeviceIndex>(simulated_gpu::device_memory(1).holds(place))};
  }
  bool isPinnedPtr(const void* place) const override { return simulated_gpu::is_pinned(place); }
  Allocator* getPinnedMemoryAllocator() const override { return simulated_gpu::pinned_allocator(); }
  Allocator* getCUDADeviceAllocator() const override { return simulated_gpu::device_allocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks)

}  // namespace at

namespace simulated_gpu {
namespace {

const bool kInstalled = [] {
  c10::SetCPUAllocator(host_allocator(), /*priority=*/1);
  c10::SetAllocator(c10::kCUDA, device_allocator());
  const c10::impl::DeviceGuardImplRegistrar guard(c10::kCUDA, device_guard());
  register_operators();
  catch_stray_accesses();
  return true;
}();

}  // namespace
}  // namespace simulated_gpu

extern "C" int simulated_gpu_current() { return simulated_gpu::current_device(); }

extern "C" void simulated_gpu_set_current(int device) {
  simulated_gpu::device_guard()->setDevice({c10::kCUDA, static_cast<c10::DeviceIndex>(device)});
}
