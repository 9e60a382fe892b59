#include <temper/kernels/cuda/runtime.h>

#include <cuda_runtime.h>

#include <cstring>

namespace temper::kernels::cuda {
namespace {

using bodies::kThreadsInBlock;

constexpr int kWarp = 32;

template <class Partial>
__device__ Partial from_lane_above(const Partial& own, int distance) {
  static_assert(sizeof(Partial) % sizeof(unsigned) == 0);
  unsigned words[sizeof(Partial) / sizeof(unsigned)];
  memcpy(words, &own, sizeof words);
  for (unsigned& word : words) word = __shfl_down_sync(~0U, word, distance);
  Partial other;
  memcpy(&other, words, sizeof words);
  return other;
}

/// Every call ends with a barrier, so that the next sees its writes.
struct Block {
  template <class Partial, class Visitor, class... Stored>
  __device__ Partial reduce(int64_t count, const Visitor& visitor, Stored*... bases) const {
    __shared__ Partial of_warp[kThreadsInBlock / kWarp];
    auto partial = bodies::thread_share<Partial>(threadIdx.x, count, visitor, bases...);
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      partial.merge(from_lane_above(partial, distance));
    }
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = partial;
    __syncthreads();
    // In one order on all threads, which therefore branch alike on the result.
    Partial total{};
    for (const Partial& part : of_warp) total.merge(part);
    __syncthreads();
    return total;
  }

  template <class Visitor, class... Stored>
  __device__ void map(int64_t count, const Visitor& visitor, Stored*... bases) const {
    bodies::thread_share<bodies::Nothing>(threadIdx.x, count,
                                          bodies::WithoutPartial<Visitor>{visitor}, bases...);
    __syncthreads();
  }

  template <class Partial, class Make, class Use>
  __device__ void exchange(const Make& make, const Use& use) const {
    __shared__ Partial all[kThreadsInBlock];
    all[threadIdx.x] = make(static_cast<int>(threadIdx.x));
    __syncthreads();
    use(static_cast<int>(threadIdx.x), all);
    __syncthreads();
  }

  template <class Action>
  __device__ void once(const Action& action) const {
    __syncthreads();
    if (threadIdx.x == 0) action();
    __syncthreads();
  }
};

template <class Body>
__global__ void __launch_bounds__(kThreadsInBlock, 1) run_rows(const Body body) {
  body(blockIdx.x, Block());
}

}  // namespace

void enqueue(const bodies::Any& body, unsigned rows, void* stream) {
  const cudaLaunchConfig_t launch{
      dim3(rows), dim3(kThreadsInBlock), 0, static_cast<cudaStream_t>(stream), nullptr, 0};
  std::visit(
      [&]<class Body>(const Body& chosen) { cudaLaunchKernelEx(&launch, run_rows<Body>, chosen); },
      body);
}

bool kernels_load() {
  cudaFuncAttributes unused{};
  return cudaFuncGetAttributes(&unused, run_rows<bodies::Augment>) == cudaSuccess;
}

}  // namespace temper::kernels::cuda
