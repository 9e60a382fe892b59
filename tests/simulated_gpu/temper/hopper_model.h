#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

/// The state behind Hopper's asynchronous instructions, after NVIDIA's PTX manual. A copy spoils
/// its target at once and arrives at a random later time, and a product reads its operands as late
/// as it may. So a slot that is used or released too early gives NaN.
namespace simulated_gpu::hopper {

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

struct Mbarrier {
  int arrivals;
  int pending;
  int bytes = 0;
  uint32_t phase = 0;

  void settle();
};

/// One thread's tensor-core work that is still to do.
struct Products {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> committed;
  bool fenced = false;
};

struct Multiprocessor {
  static constexpr uint32_t kReserved = 1024;
  static constexpr uint32_t kMostShared = 227 * 1024;

  alignas(1024) std::array<uint8_t, kReserved + kMostShared> shared;
  size_t shared_bytes;
  std::map<uint32_t, Mbarrier> mbarriers;
  std::vector<std::function<void()>> copies;
  std::array<Products, 1024> products;
  /// It advances only while all threads are stuck.
  uint32_t clock;

  /// Runs a grid with so many bytes of dynamic shared memory.
  void run(unsigned blocks, unsigned threads, size_t bytes, const std::function<void()>& kernel);
  void start_copy(uint32_t to, int bytes, uint32_t barrier, const std::function<void()>& write);
  /// The eight values at this half of a matrix's line.
  const void* line_of(uint64_t descriptor, int line, int half) const;
};
extern Multiprocessor multiprocessor;

inline uint32_t swizzled(uint32_t address) { return address ^ (address >> 7 & 7) << 4; }

}  // namespace simulated_gpu::hopper
