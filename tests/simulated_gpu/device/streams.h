#pragma once

#include "memory.h"
#include "simulator.h"

#include <ATen/core/Generator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <vector>

/// Work is done at once, so streams differ only in whether they are being captured.
namespace simulated_gpu {

c10::DeviceIndex current_device();
c10::impl::DeviceGuardImplInterface* device_guard();
/// The pool that this thread's allocations come from.
Pool current_pool();

/// Spoils the capture and throws, if this thread is capturing.
void refuse_in_capture(const std::string& what);

/// One launch in the current stream of the current device, whose memory is open while this lives.
/// During a capture, the work is still done, for the sizes of its results, and is undone
/// afterwards.
class Launch {
 public:
  Launch();

  bool is_captured() const { return captured_; }
  /// Call it before the work, for all memory that the work may change.
  void may_change(const void* place) const;
  /// Adds the work to the graph. A replay is a fault once any memory that it `needs` is freed.
  void record(std::function<void()> work, const std::vector<const void*>& needs = {}) const;

 private:
  bool captured_;
  Arena::Reversed open_;
};

const at::Generator& default_generator(c10::DeviceIndex device);
at::Generator new_generator(c10::DeviceIndex device);
/// The CPU generator that draws for a device's.
at::Generator draws_of(const at::Generator& generator);

void register_operators();

}  // namespace simulated_gpu
