#pragma once

#include <temper/tests/support/testing.h>

#include <dlfcn.h>

/// For the cases tagged [.simulated], which need tests/simulated_gpu/run.
namespace temper::test {

/// Null unless the simulated GPU is loaded.
inline auto simulated_counter() {
  return reinterpret_cast<int64_t (*)(const char*, int)>(
      dlsym(RTLD_DEFAULT, "simulated_gpu_count"));
}

inline bool on_simulated_gpu() { return simulated_counter() != nullptr; }

/// How many "launches", "allocations", "waits", "captures" or "replays" a simulated GPU has had.
inline int64_t counted(const char* what, at::Device on = device()) {
  const auto count = simulated_counter();
  if (!count) SKIP("needs the simulated GPU");
  return count(what, on.index());
}

inline int64_t counted_in(const char* what, const std::function<void()>& work) {
  const int64_t before = counted(what);
  work();
  return counted(what) - before;
}

inline void require_simulated_gpu() { counted("launches"); }

}  // namespace temper::test
