#include "fibres.h"

#include <algorithm>
#include <array>
#include <exception>
#include <mutex>
#include <random>
#include <stdexcept>
#include <utility>

dim3 threadIdx, blockIdx, gridDim;

// swapcontext makes a system call for the signal mask, which would be most of the time.
extern "C" void simulated_gpu_switch_stacks(void** from, void* to);
asm(R"(.text
.hidden simulated_gpu_switch_stacks
.globl simulated_gpu_switch_stacks
simulated_gpu_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret)");

namespace simulated_gpu::fibres {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;

/// The odd size keeps the tops of the stacks in different sets of the cache.
struct alignas(64) FibreStack {
  std::array<void*, size_t{16} * 1024 + 56> words;
};

struct Fibre {
  void* top;
  const std::function<bool()>* awaited = nullptr;
  bool ended = false;
  unsigned shuffles = 0;
};

struct Barrier {
  unsigned arrived = 0;
  unsigned generation = 0;
};

struct RunningBlock {
  const std::function<void()>& kernel;
  std::vector<Fibre> fibres;
  Barrier of_block = {};
  std::array<Barrier, kMostThreads / kWarp> of_warps = {};
  /// Two sets, so that a shuffle needs only one barrier.
  std::array<std::array<unsigned, kMostThreads>, 2> shuffled = {};
  void* scheduler = nullptr;
  std::exception_ptr failure = {};
};
RunningBlock* running = nullptr;

void yield() { simulated_gpu_switch_stacks(&running->fibres[threadIdx.x].top, running->scheduler); }

void start_fibre() {
  try {
    running->kernel();
  } catch (...) {
    running->failure = std::current_exception();
  }
  running->fibres[threadIdx.x].ended = true;
  yield();
}

void meet_at(Barrier& barrier, size_t threads) {
  const unsigned generation = barrier.generation;
  if (++barrier.arrived == threads) barrier = {0, generation + 1};
  wait_until([&] { return barrier.generation != generation; });
}

/// Takes a warp as far as the barriers let it. Returns whether any of its threads has run.
bool advance_warp(unsigned warp) {
  bool moved = false;
  for (bool again = true; std::exchange(again, false);) {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      threadIdx = warp * kWarp + (blockIdx.x % 2 == 0 ? lane : kWarp - 1 - lane);
      Fibre& fibre = running->fibres[threadIdx.x];
      if (fibre.ended || (fibre.awaited && !(*fibre.awaited)())) continue;
      fibre.awaited = nullptr;
      simulated_gpu_switch_stacks(&running->scheduler, fibre.top);
      if (running->failure) std::rethrow_exception(running->failure);
      again = moved = true;
    }
  }
  return moved;
}

}  // namespace

unsigned random_below(size_t count) {
  static std::minstd_rand draws;  // NOLINT(bugprone-random-generator-seed): runs must repeat
  return draws() / 7 % count;
}

void wait_until(const std::function<bool()>& done) {
  if (done()) return;
  running->fibres[threadIdx.x].awaited = &done;
  yield();
}

void sync_block() { meet_at(running->of_block, running->fibres.size()); }
void sync_warp() { meet_at(running->of_warps[threadIdx.x / kWarp], kWarp); }

unsigned from_lane(unsigned value, unsigned lane) {
  auto& values = running->shuffled[running->fibres[threadIdx.x].shuffles++ % 2];
  values[threadIdx.x] = value;
  sync_warp();
  return values[threadIdx.x / kWarp * kWarp + lane];
}

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel,
              const std::function<bool(bool)>& between) {
  static std::mutex one_at_a_time;
  static auto* const stacks = new FibreStack[kMostThreads];
  const std::scoped_lock lock(one_at_a_time);
  if (blocks == 0) throw std::logic_error("a grid has no blocks");
  gridDim = blocks;
  for (unsigned index = blocks; index-- > 0;) {  // last first, which no kernel may mind
    blockIdx = index;
    RunningBlock block{kernel, {}};
    running = &block;
    for (unsigned thread = 0; thread < threads; ++thread) {
      // Six saved registers, and then the address to return to.
      void** top = stacks[thread].words.end() - 8;
      top[6] = reinterpret_cast<void*>(start_fibre);
      block.fibres.push_back({static_cast<void*>(top)});
    }
    while (!std::ranges::all_of(block.fibres, &Fibre::ended)) {
      const unsigned warps = threads / kWarp;
      const unsigned first = random_below(warps);
      bool moved = false;
      for (unsigned i = 0; i < warps && !moved; ++i) moved = advance_warp((first + i) % warps);
      if (!between(!moved) && !moved) throw std::logic_error("a block is in a deadlock");
    }
  }
}

}  // namespace simulated_gpu::fibres
