// Takes the place of Temper's header of this name, with a model for each instruction.
#pragma once

#include <cudaTypedefs.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace temper::kernels::hopper {

namespace model = simulated_gpu::hopper;
using model::multiprocessor;

inline void* dynamic_shared_memory() {
  return &multiprocessor.shared[model::Multiprocessor::kReserved];
}

inline uint32_t shared_address(const void* pointer) {
  return static_cast<const uint8_t*>(pointer) - multiprocessor.shared.data();
}

inline uint32_t slow_clock() { return multiprocessor.clock; }

inline void mbarrier_init(uint32_t barrier, int arrivals) {
  static const bool miscounts = simulated_gpu::setting("FAULT") == "barrier";
  if (miscounts) ++arrivals;
  multiprocessor.mbarriers[barrier] = {arrivals, arrivals};
}

inline void mbarrier_expect(uint32_t barrier, int bytes) {
  auto& own = multiprocessor.mbarriers.at(barrier);
  own.bytes += bytes;
  --own.pending;
  own.settle();
}

inline void mbarrier_arrive(uint32_t barrier) { mbarrier_expect(barrier, 0); }

inline bool mbarrier_try_wait(uint32_t barrier, uint32_t parity) {
  const auto& own = multiprocessor.mbarriers.at(barrier);
  const uint32_t began = slow_clock();
  simulated_gpu::fibres::wait_until(
      [&own, parity, began] { return own.phase != parity || slow_clock() != began; });
  return own.phase != parity;
}

inline void copy_bytes(uint32_t to, const void* from, int bytes, uint32_t barrier) {
  model::require((to | bytes | reinterpret_cast<uintptr_t>(from)) % 16 == 0,
                 "a bulk copy is misaligned");
  multiprocessor.start_copy(to, bytes, barrier,
                            [=] { std::memcpy(&multiprocessor.shared[to], from, bytes); });
}

inline void copy_box(uint32_t to, const CUtensorMap& map, int channel, int x, int image, int y,
                     uint32_t barrier) {
  model::require(to % 1024 == 0 && channel % 8 == 0, "a box is misaligned");
  std::array<uint32_t, 4> counts{};
  for (int i = 0; i < 4; ++i) counts[i] = (map.axes[i].box - 1) / map.axes[i].step + 1;
  const int values = static_cast<int>(counts[0] * counts[1] * counts[2] * counts[3]);
  multiprocessor.start_copy(to, 2 * values, barrier, [=] {
    const std::array corner{channel, x, image, y};
    for (int first = 0; first < values; first += 8) {
      bool inside = true;
      uint64_t offset = 0;
      for (uint32_t i = 0, rest = first; i < 4; rest /= counts[i++]) {
        const uint64_t place = corner[i] + int64_t{rest % counts[i]} * map.axes[i].step;
        inside &= place < map.axes[i].size;
        offset += place * map.axes[i].bytes_apart;
      }
      uint8_t* target = &multiprocessor.shared[model::swizzled(to + 2 * first)];
      inside ? std::memcpy(target, map.base + offset, 16) : std::memset(target, 0, 16);
    }
  });
}

// These only order or hasten what the model does at once.
inline void fence_async_proxy() {}
inline void prefetch_map(const CUtensorMap& /*map*/) {}
inline void prefetch_to_l2(const void* /*place*/) {}
inline void overlap_with_neighbouring_kernels() {}
template <int kRegisters>
void lower_registers_to() {}
template <int kRegisters>
void raise_registers_to() {}

inline model::Products& own_products() { return multiprocessor.products[threadIdx.x]; }

inline void wgmma_fence() { own_products().fenced = true; }
inline void wgmma_commit() {
  own_products().committed.push_back(std::exchange(own_products().open, {}));
}

template <size_t kPending>
void wgmma_wait() {
  for (auto& committed = own_products().committed; committed.size() > kPending;
       committed.pop_front()) {
    for (const auto& product : committed.front()) product();
  }
  simulated_gpu::fibres::sync_warp();
}

template <int kCount>
void pin(float (& /*sums*/)[kCount]) {
  own_products().fenced = false;
}

template <class Stored>
std::array<float, 16> line_of(uint64_t descriptor, int line) {
  std::array<float, 16> values{};
  for (const int half : {0, 1}) {
    std::copy_n(static_cast<const Stored*>(multiprocessor.line_of(descriptor, line, half)), 8,
                &values[half * size_t{8}]);
  }
  return values;
}

template <class Stored, int kCount>
void wgmma(float (&sums)[kCount], uint64_t left, uint64_t right) {
  model::require(own_products().fenced, "wgmma needs a fence after its accumulators are written");
  own_products().open.emplace_back([&sums, left, right, thread = int(threadIdx.x % 128)] {
    const int row = thread / 32 * 16 + thread % 32 / 4;
    const std::array rows{line_of<Stored>(left, row), line_of<Stored>(left, row + 8)};
    for (int pair = 0; pair < kCount / 2; ++pair) {
      const auto column = line_of<Stored>(right, pair / 2 * 8 + thread % 4 * 2 + pair % 2);
      for (int half = 0; half < 2; ++half) {
        float sum = 0;
        for (int k = 0; k < 16; ++k) sum += rows[half][k] * column[k];
        sums[pair / 2 * 4 + half * 2 + pair % 2] += sum;
      }
    }
  });
}

}  // namespace temper::kernels::hopper
