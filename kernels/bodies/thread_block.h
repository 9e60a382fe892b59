#pragma once

#include <c10/macros/Macros.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <type_traits>

/// A body is a kernel written once for all devices: `body(row, threads)` does one row, usually one
/// sample. The threads is a CPU thread or a GPU's block of threads, and offers four calls:
///
///     threads.map(count, [&](int64_t i, values...) {...}, pointers...);
///     threads.template reduce<Partial>(count, [&](Partial&, int64_t i, values...) {...},
///     pointers...); threads.once([&] {...}); threads.template exchange<Partial>([&](int thread) {
///     return Partial...; },
///                                     [&](int thread, const Partial* of_all_threads) {...});
///
/// Each value is element i behind its pointer, widened to float or double, and is stored again
/// unless the pointer is const. Code outside those calls runs on every
/// thread of the threads alike, and writes no memory.
namespace temper::kernels::bodies {

template <class Stored>
using Wide = std::conditional_t<std::is_same_v<std::remove_const_t<Stored>, double>, double, float>;

constexpr int kAccessBytes = 16;
constexpr int kThreadsInBlock = 256;

/// `kCount` neighbours, moved between memory and registers at once. Null reads as zeros.
template <class Stored, int kCount, bool kAligned>
struct Window {
  using Plain = std::remove_const_t<Stored>;
  static constexpr size_t kBytes = kCount * sizeof(Plain);
  struct alignas(!kAligned ? alignof(Plain) : kBytes < kAccessBytes ? kBytes : kAccessBytes) Block {
    Plain at[kCount];
  };

  C10_HOST_DEVICE C10_ALWAYS_INLINE Window(Stored* base, int64_t first)
      : place(base ? base + first : nullptr) {
#ifndef __CUDA_ARCH__
    if (kAligned && !fits(base, first)) throw std::logic_error("this access would fault on a GPU");
#endif
    if (!place) return;
    const Block block = *reinterpret_cast<const Block*>(place);
    for (int k = 0; k < kCount; ++k) at[k] = static_cast<Wide<Plain>>(block.at[k]);
  }

  C10_HOST_DEVICE C10_ALWAYS_INLINE void store() const {
    if constexpr (!std::is_const_v<Stored>) {
      Block block;
      for (int k = 0; k < kCount; ++k) block.at[k] = static_cast<Plain>(at[k]);
      if (place) *reinterpret_cast<Block*>(place) = block;
    }
  }

  C10_HOST_DEVICE static bool fits(Stored* base, int64_t first) {
    return !base || reinterpret_cast<uintptr_t>(base + first) % alignof(Block) == 0;
  }

  Stored* place;
  Wide<Plain> at[kCount] = {};
};

template <int kCount, class Visitor, class... Windows>
C10_HOST_DEVICE C10_ALWAYS_INLINE void visit_windows(const Visitor& visitor, Windows... windows) {
#ifdef __clang__
#pragma unroll
#endif
  for (int k = 0; k < kCount; ++k) visitor(k, windows.at[k]...);
  (windows.store(), ...);
}

/// Calls `visitor(k, values...)` on the `kCount` elements from `first` that lie before `end`: in
/// wide accesses if they are all there and aligned, and otherwise one by one.
template <int kCount, class Visitor, class... Stored>
C10_HOST_DEVICE C10_ALWAYS_INLINE void visit_group(int64_t first, int64_t end,
                                                   const Visitor& visitor, Stored*... bases) {
  if (first + kCount <= end && (Window<Stored, kCount, true>::fits(bases, first) && ...)) {
    visit_windows<kCount>(visitor, Window<Stored, kCount, true>(bases, first)...);
    return;
  }
  for (int k = 0; k < kCount; ++k) {
    if (first + k >= end) continue;
    visit_windows<1>([&](int /*only*/, auto&... values) { visitor(k, values...); },
                     Window<Stored, 1, true>(bases, first + k)...);
  }
}

/// How many elements of the first type make one wide access.
template <class... Stored>
inline constexpr int kGroupOf = 1;
template <class First, class... Rest>
inline constexpr int kGroupOf<First, Rest...> = kAccessBytes / sizeof(First);

/// What one of a block's threads does of a `reduce`.
template <class Partial, class Visitor, class... Stored>
C10_HOST_DEVICE Partial thread_share(int thread, int64_t count, const Visitor& visitor,
                                     Stored*... bases) {
  constexpr int64_t kGroup = kGroupOf<Stored...>;
  Partial partial{};
  for (int64_t first = thread * kGroup; first < count; first += kThreadsInBlock * kGroup) {
    visit_group<kGroup>(
        first, count, [&](int k, auto&... values) { visitor(partial, first + k, values...); },
        bases...);
  }
  return partial;
}

/// A `Partial` starts as `{}` and has `merge`. This one is for sums.
template <class Real, int kCount>
struct Sums {
  Real at[kCount];

  C10_HOST_DEVICE Real& operator[](int k) { return at[k]; }
  C10_HOST_DEVICE Real operator[](int k) const { return at[k]; }
  C10_HOST_DEVICE void merge(const Sums& other) {
    for (int k = 0; k < kCount; ++k) at[k] += other.at[k];
  }
};

struct Nothing {
  C10_HOST_DEVICE void merge(const Nothing& /*other*/) {}
};

/// Drops the first argument, which makes a `map` a `reduce` of Nothing.
template <class Visitor>
struct WithoutPartial {
  const Visitor& visitor;

  template <class... Values>
  C10_HOST_DEVICE C10_ALWAYS_INLINE void operator()(Nothing& /*none*/, int64_t i,
                                                    Values&... values) const {
    visitor(i, values...);
  }
};

template <class Value>
C10_HOST_DEVICE const Value* read_only(Value* values) {
  return values;
}

/// Comparisons in place of library calls keep the loops around these vectorisable.
template <class Real>
C10_HOST_DEVICE Real larger(Real a, Real b) {
  return a > b ? a : b;
}
template <class Real>
C10_HOST_DEVICE Real smaller(Real a, Real b) {
  return a < b ? a : b;
}
template <class Real>
C10_HOST_DEVICE Real magnitude(Real value) {
  return larger(value, -value);
}
/// For sm_90, CUDA 13.0's assembler drops the minus from a maximum of several integers.
C10_HOST_DEVICE inline int magnitude(int value) { return std::abs(value); }

template <class Real>
C10_HOST_DEVICE Real clip(Real pixel) {
  return smaller(larger(pixel, Real(0)), Real(1));
}

}  // namespace temper::kernels::bodies
