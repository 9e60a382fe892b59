#include "memory.h"
#include "streams.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <cstring>

namespace simulated_gpu {
namespace {

constexpr char kNan = '\xff';
thread_local bool in_kernel = false;

Arena* device_memory_with(const void* place) {
  for (int device = 0; device < kDevices; ++device) {
    if (device_memory(device).holds(place)) return &device_memory(device);
  }
  return nullptr;
}

void free_on_device(void* place) {
  if (!place) return;
  Arena& memory = *device_memory_with(place);
  const Arena::Reversed open(memory);
  const Block block = memory.block_around(place).value();
  const char* end = block.address + block.bytes;
  if (block.has_red_zone && std::count(end, end + Arena::kRedZone, kNan) != Arena::kRedZone)
    abort_with("something has written beyond the end of a tensor");
  std::memset(place, kNan, block.bytes);
  c10::reportMemoryUsageToProfiler(place, -int64_t(block.bytes), 0, 0, c10::kCUDA);
  memory.give_back(block.address);
}

struct DeviceAllocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device(c10::kCUDA, current_device());
    if (bytes == 0) return {nullptr, device};
    Arena& memory = device_memory(device.index());
    count("allocations", device.index());
    char* place = memory.take(bytes, current_pool());
    TORCH_CHECK_WITH(OutOfMemoryError, place, "CUDA out of memory. Tried to allocate ", bytes,
                     " bytes. GPU ", int{device.index()}, " has ", memory.usage().capacity,
                     " bytes of which ", getMemoryInfo(device.index()).first, " is free.");
    const Arena::Reversed open(memory);
    std::memset(place, kNan, bytes + Arena::kRedZone);
    c10::reportMemoryUsageToProfiler(place, int64_t(bytes), 0, 0, device);
    return {place, place, free_on_device, device};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    const Arena::Reversed open(*device_memory_with(to));
    std::memcpy(to, from, bytes);
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const auto usage = device_memory(device).usage();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = {int64_t(usage.allocated), int64_t(usage.peak_allocated)};
    stats.reserved_bytes[0] = {int64_t(usage.reserved), int64_t(usage.peak_reserved)};
    return stats;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    const auto usage = device_memory(device).usage();
    return {usage.capacity - usage.reserved, usage.capacity};
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex /*device*/) override {}
};

void free_on_host(void* place) {
  if (place) host_memory().give_back(static_cast<char*>(place));
}

struct HostAllocator final : c10::Allocator {
  explicit HostAllocator(bool pins) : pins(pins) {}

  c10::DataPtr allocate(size_t bytes) override {
    char* place = bytes == 0 ? nullptr : host_memory().take(bytes, 0, pins);
    if (bytes > 0 && !place) throw std::bad_alloc();
    return {place, place, free_on_host, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return free_on_host; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool pins;
};

void on_stray_access(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (device_memory_with(info->si_addr))
    abort_with(in_kernel ? "a kernel has touched another device's memory"
                         : "the host has touched a device's memory");
  if (!host_memory().holds(info->si_addr)) abort_with("a segmentation fault");
  if (in_kernel) abort_with("a kernel has touched a CPU tensor");
  sched_yield();  // the access is tried again, until another thread's kernel has ended
}

}  // namespace

Arena& device_memory(int device) {
  // Small by default, since memory is filled when it is handed out.
  static const size_t capacity = std::stoul(setting("MEGABYTES", "2048")) << 20;
  static auto* const all = new Arena[kDevices]{{capacity, false}, {capacity, false}};
  return all[device];
}

Arena& host_memory() {
  static auto* const memory = new Arena(size_t{16} << 30, true);
  return *memory;
}

c10::Allocator* device_allocator() {
  static auto* const allocator = new DeviceAllocator;
  return allocator;
}

c10::Allocator* host_allocator() {
  static auto* const allocator = new HostAllocator(false);
  return allocator;
}

c10::Allocator* pinned_allocator() {
  static auto* const allocator = new HostAllocator(true);
  return allocator;
}

bool is_pinned(const void* place) {
  const auto block = host_memory().block_around(place);
  return block && block->pinned;
}

InKernel::InKernel() { in_kernel = true; }
InKernel::~InKernel() { in_kernel = false; }

void catch_stray_accesses() {
  struct sigaction action{};
  action.sa_sigaction = on_stray_access;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

}  // namespace simulated_gpu
