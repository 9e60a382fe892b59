#include "fibres.h"
#include "hopper_model.h"

#include <algorithm>

namespace simulated_gpu::hopper {

Multiprocessor multiprocessor;

void Mbarrier::settle() {
  require(pending >= 0, "an mbarrier has had too many arrivals");
  if (pending > 0 || bytes != 0) return;
  phase ^= 1;
  pending = arrivals;
}

void Multiprocessor::run(unsigned blocks, unsigned threads, size_t bytes,
                         const std::function<void()>& kernel) {
  shared_bytes = bytes;
  std::fill_n(shared.begin(), kReserved + bytes, 0xff);
  mbarriers.clear();
  copies.clear();
  clock = 0;
  const auto let_time_pass = [this](bool stuck) {
    constexpr uint32_t kForEver = 100;
    if (copies.empty()) return stuck && ++clock < kForEver;
    if (!stuck && fibres::random_below(4) > 0) return false;
    const auto chosen = copies.begin() + fibres::random_below(copies.size());
    (*chosen)();
    copies.erase(chosen);
    return true;
  };
  const auto thread = [&] {
    products[threadIdx.x] = {};
    kernel();
  };
  fibres::run_grid(blocks, threads, thread, let_time_pass);
  require(copies.empty(), "the kernel has ended with copies under way");
}

void Multiprocessor::start_copy(uint32_t to, int bytes, uint32_t barrier,
                                const std::function<void()>& write) {
  require(to >= kReserved && to + bytes <= kReserved + shared_bytes, "a copy leaves shared memory");
  std::fill_n(&shared[to], bytes, 0xff);
  copies.emplace_back([write, bytes, &awaited = mbarriers.at(barrier)] {
    write();
    awaited.bytes -= bytes;
    awaited.settle();
  });
}

const void* Multiprocessor::line_of(uint64_t descriptor, int line, int half) const {
  require(descriptor >> 62 == 1 && (descriptor >> 49 & 7) == 0,
          "only the 128-byte swizzle is modelled");
  const uint32_t start = (descriptor & 0x3FFF) << 4;
  const uint32_t apart = (descriptor >> 32 & 0x3FFF) << 4;
  require((start >> 7 & 7) == 0, "a matrix that starts inside the swizzle needs a base offset");
  const uint32_t address = swizzled(start + line / 8 * apart + line % 8 * 128 + 16 * half);
  require(address + 16 <= kReserved + shared_bytes, "a product reads beyond shared memory");
  return &shared[address];
}

}  // namespace simulated_gpu::hopper
