#include "streams.h"

#include <ATen/core/Tensor.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/Backtrace.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <cstring>
#include <iostream>

namespace simulated_gpu {

class Graph {
 public:
  c10::DeviceIndex device;
  /// It dissolves with the last graph that shares it.
  std::shared_ptr<const Pool> pool;
  std::vector<std::function<void()>> launches = {};
  /// The blocks outside the pool that it uses, by their addresses.
  std::map<const char*, uint64_t> serials = {};
};

namespace {

constexpr c10::StreamId kCapturedStream = 1;
thread_local c10::DeviceIndex this_device = 0;
thread_local std::array<c10::StreamId, kDevices> this_stream{};
thread_local bool began_capture = false;
std::atomic<bool> faulted = false;

struct Capture {
  Graph& graph;
  uint64_t last_serial_before;
  bool spoiled = false;
  /// What the work has changed, by its address, with its serial number and its earlier bytes.
  std::map<char*, std::pair<uint64_t, std::vector<char>>> changed = {};
};
Capture* capture_under_way = nullptr;

/// Autograd's threads take over a capture's stream.
bool is_capturing() { return began_capture || this_stream[this_device] == kCapturedStream; }

void check_no_fault() {
  if (faulted)
    throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, 719,
                                "CUDA error: unspecified launch failure");
}

void undo(const Capture& capture) {
  Arena& memory = device_memory(capture.graph.device);
  const Arena::Reversed open(memory);
  for (const auto& [address, before] : capture.changed) {
    const auto block = memory.block_around(address);
    if (!block || block->serial != before.first) continue;
    std::memset(address, 0xff, block->bytes);
    std::ranges::copy(before.second, address);
  }
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  static c10::Stream stream(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, resolved(device), id);
  }
  static c10::Device resolved(c10::Device device) {
    TORCH_CHECK(device.index() < kDevices, "CUDA error: invalid device ordinal");
    return {c10::kCUDA, device.has_index() ? device.index() : this_device};
  }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  c10::Device getDevice() const override { return {c10::kCUDA, this_device}; }
  c10::Device exchangeDevice(c10::Device to) const override {
    return {c10::kCUDA, std::exchange(this_device, resolved(to).index())};
  }
  void setDevice(c10::Device to) const override { exchangeDevice(to); }
  void uncheckedSetDevice(c10::Device to) const noexcept override { this_device = to.index(); }

  c10::Stream getStream(c10::Device device) const override {
    return stream(device, this_stream[resolved(device).index()]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = kCapturedStream;
    return stream(device, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream to) const override {
    return stream(to.device(), std::exchange(this_stream[to.device_index()], to.id()));
  }
  bool isStreamCapturing(const c10::Stream& in) const override {
    return in.id() == kCapturedStream;
  }

  // An event holds nothing but whether it was recorded inside a capture.
  static inline char outside_capture;
  static inline char inside_capture;
  void record(void** event, const c10::Stream& in, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    *event = isStreamCapturing(in) ? &inside_capture : &outside_capture;
  }
  void block(void* event, const c10::Stream& waiting) const override {
    if (event && (event == &inside_capture) != isStreamCapturing(waiting))
      refuse_in_capture("a dependency between the captured stream and another");
  }
  bool queryEvent(void* /*event*/) const override { return true; }
  bool queryStream(const c10::Stream& /*stream*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override { wait_for(this_device, "an event"); }
  void synchronizeStream(const c10::Stream& stream) const override {
    wait_for(stream.device_index(), "a stream");
  }
  void synchronizeDevice(c10::DeviceIndex device) const override { wait_for(device, "all work"); }
};

}  // namespace

c10::DeviceIndex current_device() { return this_device; }

c10::impl::DeviceGuardImplInterface* device_guard() {
  static auto* const guard = new Guard;
  return guard;
}

Pool current_pool() {
  return this_stream[this_device] == kCapturedStream ? *capture_under_way->graph.pool : 0;
}

void refuse_in_capture(const std::string& what) {
  if (!is_capturing()) return;
  capture_under_way->spoiled = true;
  TORCH_CHECK(false, "CUDA error: ", what, " is not permitted when a stream is capturing");
}

void wait_for(c10::DeviceIndex device, const std::string& cause) {
  check_no_fault();
  refuse_in_capture("waiting for " + cause);
  count("waits", device);
  if (!setting("TRACE").empty()) std::cerr << "waiting for " << cause << c10::get_backtrace(1, 32);
}

Launch::Launch() : captured_(is_capturing()), open_(device_memory(this_device)) {
  check_no_fault();
  catch_stray_accesses();  // test frameworks put their own handlers in its place
  if (this_stream[this_device] != kCapturedStream) refuse_in_capture("work in another stream");
  count("launches", this_device);
}

void Launch::may_change(const void* place) const {
  const auto block = captured_ ? device_memory(this_device).block_around(place) : std::nullopt;
  if (!block) return;
  auto& [serial, bytes] = capture_under_way->changed[block->address];
  if (std::exchange(serial, block->serial) == block->serial) return;
  const bool is_new = block->serial > capture_under_way->last_serial_before;
  bytes.assign(block->address, block->address + (is_new ? 0 : block->bytes));
}

void Launch::record(std::function<void()> work, const std::vector<const void*>& needs) const {
  if (!captured_) return;
  Graph& graph = capture_under_way->graph;
  graph.launches.push_back(std::move(work));
  for (const void* place : needs) {
    may_change(place);
    const auto block = device_memory(this_device).block_around(place);
    if (block && block->pool != *graph.pool) graph.serials[block->address] = block->serial;
  }
}

void launch(std::span<const std::byte> arguments, std::function<void()> kernel) {
  const Launch one;
  for (size_t at = 0; at + sizeof(void*) <= arguments.size(); at += sizeof(void*)) {
    const void* place = nullptr;
    std::memcpy(static_cast<void*>(&place), &arguments[at], sizeof place);
    one.may_change(place);
  }
  const auto guarded = [kernel = std::move(kernel)] {
    try {
      const InKernel inside;
      kernel();
    } catch (const std::exception& error) {
      std::cerr << "simulated GPU: a kernel has faulted: " << error.what() << "\n";
      faulted = true;
    }
  };
  guarded();
  one.record(guarded);
}

std::shared_ptr<Graph> capture(c10::DeviceIndex device, const std::function<void()>& work,
                               const Graph* sibling) {
  static std::mutex one_at_a_time;
  static Pool last_pool = 0;
  const std::scoped_lock lock(one_at_a_time);
  const auto dissolve = [device](const Pool* pool) {
    device_memory(device).dissolve(*pool);
    delete pool;
  };
  auto graph = std::make_shared<Graph>(
      Graph{device, sibling ? sibling->pool
                            : std::shared_ptr<const Pool>(new Pool(++last_pool), dissolve)});
  Capture capture{*graph, device_memory(device).last_serial()};
  auto draws = draws_of(default_generator(device));
  const auto end = c10::make_scope_exit([&, state = draws.get_state()] {
    began_capture = false;
    capture_under_way = nullptr;
    draws.set_state(state);
    undo(capture);
  });
  began_capture = true;
  capture_under_way = &capture;
  const c10::StreamGuard in_stream(Guard::stream({c10::kCUDA, device}, kCapturedStream));
  work();
  TORCH_CHECK(!capture.spoiled, "the work waits for the GPU");
  count("captures", device);
  return graph;
}

void replay(const Graph& graph) {
  check_no_fault();
  refuse_in_capture("replaying a graph");
  count("replays", graph.device);
  Arena& memory = device_memory(graph.device);
  for (const auto& [address, serial] : graph.serials) {
    const auto block = memory.block_around(address);
    if (!block || block->serial != serial) abort_with("a graph uses memory that has been freed");
  }
  const Arena::Reversed open(memory);
  for (const auto& work : graph.launches) work();
}

}  // namespace simulated_gpu
