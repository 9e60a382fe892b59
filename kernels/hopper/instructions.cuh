#pragma once

#include <c10/util/Half.h>
#include <cuda.h>

#include <cstdint>
#include <type_traits>

/// Hopper's asynchronous instructions, by their names in NVIDIA's PTX manual. Shared memory is
/// addressed by 32-bit offsets.
namespace temper::kernels::hopper {

__device__ inline void* dynamic_shared_memory() {
  extern __shared__ __align__(1024) uint8_t all[];
  return all;
}

/// Reads a clock that ticks every 2^32 nanoseconds, which is 4.3 seconds.
__device__ inline uint32_t slow_clock() {
  uint32_t ticks = 0;
  asm volatile("mov.u32 %0, %%globaltimer_hi;" : "=r"(ticks));
  return ticks;
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline void mbarrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void mbarrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void mbarrier_expect(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Whether the phase of this parity is complete. It waits for a short time at most.
__device__ inline bool mbarrier_try_wait(uint32_t barrier, uint32_t parity) {
  uint32_t complete = 0;
  asm volatile(
      "{ .reg .pred done;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n"
      "selp.u32 %0, 1, 0, done; }"
      : "=r"(complete)
      : "r"(barrier), "r"(parity)
      : "memory");
  return complete != 0;
}

__device__ inline void copy_bytes(uint32_t to, const void* from, int bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

/// What lies outside the tensor arrives as zeros, which is the convolution's padding.
__device__ inline void copy_box(uint32_t to, const CUtensorMap& map, int channel, int x, int image,
                                int y, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(image), "r"(y), "r"(barrier)
      : "memory");
}

__device__ inline void prefetch_to_l2(const void* place) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(place));
}

__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// All before this may overlap the kernel before this one, and the next one's start may overlap the
/// rest.
__device__ inline void overlap_with_neighbouring_kernels() {
  asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");
}

template <int kRegisters>
__device__ inline void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ inline void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kPending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of the accumulators across this point.
template <int kCount>
__device__ inline void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// The instruction names each accumulator.
// clang-format off
#define TEMPER_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define TEMPER_NAMES_32 TEMPER_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define TEMPER_NAMES_64 TEMPER_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
                                        ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define TEMPER_NAMES_80 TEMPER_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define TEMPER_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TEMPER_SUMS_16(i) TEMPER_SUMS_4(i), TEMPER_SUMS_4((i) + 4), TEMPER_SUMS_4((i) + 8), TEMPER_SUMS_4((i) + 12)
#define TEMPER_SUMS_32(i) TEMPER_SUMS_16(i), TEMPER_SUMS_16((i) + 16)
#define TEMPER_SUMS_64(i) TEMPER_SUMS_32(i), TEMPER_SUMS_32((i) + 32)
#define TEMPER_SUMS_80(i) TEMPER_SUMS_64(i), TEMPER_SUMS_16((i) + 64)
#define TEMPER_WGMMA_IN(types, columns, count, matrices)                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." types                 \
               " {" TEMPER_NAMES_##count "}, " matrices ", 1, 1, 1, 0, 0;"                   \
               : TEMPER_SUMS_##count(0) : "l"(left), "l"(right))
#define TEMPER_WGMMA(columns, count, matrices)                                               \
  template <class Stored>                                                                    \
  __device__ inline void wgmma(float (&sums)[count], uint64_t left, uint64_t right) {        \
    if constexpr (std::is_same_v<Stored, c10::Half>) {                                       \
      TEMPER_WGMMA_IN("f16.f16", columns, count, matrices);                                  \
    } else {                                                                                 \
      TEMPER_WGMMA_IN("bf16.bf16", columns, count, matrices);                                \
    }                                                                                        \
  }

/// Adds the product of 64×16 pixels' values and 16×`columns` weights to a warpgroup's sums.
// NOLINTBEGIN(bugprone-branch-clone): the branches differ in their assembly
TEMPER_WGMMA(32, 16, "%16, %17")
TEMPER_WGMMA(64, 32, "%32, %33")
TEMPER_WGMMA(128, 64, "%64, %65")
TEMPER_WGMMA(160, 80, "%80, %81")
// NOLINTEND(bugprone-branch-clone)
// clang-format on

}  // namespace temper::kernels::hopper
