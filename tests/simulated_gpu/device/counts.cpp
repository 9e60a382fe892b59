#include "memory.h"
#include "simulator.h"

#include <c10/util/Backtrace.h>
#include <c10/util/env.h>

#include <cstdio>
#include <map>
#include <mutex>

namespace simulated_gpu {
namespace {

struct Counts {
  std::mutex mutex;
  std::map<std::pair<std::string, c10::DeviceIndex>, int64_t> of;
};

Counts& counts() {
  static auto* const all = new Counts;  // tensors are freed after static destructors too
  return *all;
}

}  // namespace

std::string setting(const std::string& name, const std::string& otherwise) {
  return c10::utils::get_env(("SIMULATED_GPU_" + name).c_str()).value_or(otherwise);
}

void count(const char* what, c10::DeviceIndex device) {
  const std::scoped_lock lock(counts().mutex);
  ++counts().of[{what, device}];
}

int64_t counted(const std::string& what, c10::DeviceIndex device) {
  const std::scoped_lock lock(counts().mutex);
  return counts().of[{what, device}];
}

void abort_with(const std::string& fault) {
  std::fprintf(stderr, "simulated GPU: %s\n%s", fault.c_str(), c10::get_backtrace(1, 24).c_str());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace simulated_gpu

// Tests and Python look these up by name, since the library is preloaded and not linked.

extern "C" int64_t simulated_gpu_count(const char* what, int device) {
  return simulated_gpu::counted(what, static_cast<c10::DeviceIndex>(device));
}

extern "C" int64_t simulated_gpu_peak_bytes(int device) {
  return static_cast<int64_t>(simulated_gpu::device_memory(device).usage().peak_reserved);
}
