#pragma once

#include <functional>

/// A CUDA grid on the host: each thread of a block is a fibre.
namespace simulated_gpu::fibres {

/// Runs one block after another, and throws at a deadlock. `between` is called between sweeps over
/// the threads, with whether all of them are stuck, and says whether it has changed anything.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel,
              const std::function<bool(bool stuck)>& between);

/// Lets the other threads run until `done`.
void wait_until(const std::function<bool()>& done);
void sync_block();
void sync_warp();
/// The value that this lane of the warp has given.
unsigned from_lane(unsigned value, unsigned lane);
unsigned random_below(size_t count);

}  // namespace simulated_gpu::fibres

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};
extern dim3 threadIdx, blockIdx, gridDim;
