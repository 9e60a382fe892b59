#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

/// Two CUDA devices for a libtorch that was built without CUDA. This folder knows nothing of
/// Temper.
namespace simulated_gpu {

inline constexpr c10::DeviceIndex kDevices = 2;

/// The value of SIMULATED_GPU_`name` in the environment.
std::string setting(const std::string& name, const std::string& otherwise = {});

/// Adds one to a count that tests can read: "launches", "allocations", "waits", "captures" or
/// "replays".
void count(const char* what, c10::DeviceIndex device);
int64_t counted(const std::string& what, c10::DeviceIndex device);

/// Ends the process, for a fault that would corrupt a real device's results without an error.
[[noreturn]] void abort_with(const std::string& fault);

/// Runs a kernel that can reach the current device's memory, but no other device's and no CPU
/// tensor's. `arguments` are searched for the memory that it may change. A kernel that throws has
/// faulted, and every later call to the device fails.
void launch(std::span<const std::byte> arguments, std::function<void()> kernel);

/// The host waits for the device. That is counted, and is an error during a capture.
void wait_for(c10::DeviceIndex device, const std::string& cause);

/// Launches that are replayed by address, with the values that the host had at the capture.
class Graph;
/// Computes nothing. The new graph shares the memory of `sibling`, unless that is null.
std::shared_ptr<Graph> capture(c10::DeviceIndex device, const std::function<void()>& work,
                               const Graph* sibling);
void replay(const Graph& graph);

}  // namespace simulated_gpu
