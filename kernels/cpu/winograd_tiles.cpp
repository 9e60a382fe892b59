#include <temper/kernels/cpu/winograd_tiles.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "temper/kernels/cpu/winograd_tiles.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <temper/kernels/cpu/pointwise-inl.h>
#include <hwy/cache_control.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {

using Vector = hn::Vec<Floats>;

/// Applies Bᵀ along one line of a tile.
template <int kSide, class Read, class Write>
HWY_INLINE void spread(const Read& read, const Write& write) {
  const Vector a = read(0);
  const Vector b = read(1);
  const Vector c = read(2);
  const Vector d = read(3);
  if constexpr (kSide == 2) {
    write(0, hn::Sub(a, c));
    write(1, hn::Add(b, c));
    write(2, hn::Sub(c, b));
    write(3, hn::Sub(b, d));
  } else {
    const Vector e = read(4);
    const auto two = hn::Set(Floats(), 2);
    const auto four = hn::Set(Floats(), 4);
    const auto even = hn::NegMulAdd(four, c, e);
    const auto odd = hn::NegMulAdd(four, b, d);
    const auto even_far = hn::Sub(e, c);
    const auto odd_far = hn::Sub(d, b);
    write(0, hn::MulAdd(four, hn::Sub(a, c), even_far));
    write(1, hn::Add(even, odd));
    write(2, hn::Sub(even, odd));
    write(3, hn::MulAdd(two, odd_far, even_far));
    write(4, hn::NegMulAdd(two, odd_far, even_far));
    write(5, hn::NegMulAdd(four, odd_far, hn::Sub(read(5), d)));
  }
}

/// Applies Aᵀ along one line of a tile.
template <int kSide, class Read, class Write>
HWY_INLINE void gather(const Read& read, const Write& write) {
  const auto sum = hn::Add(read(1), read(2));
  const auto difference = hn::Sub(read(1), read(2));
  if constexpr (kSide == 2) {
    write(0, hn::Add(read(0), sum));
    write(1, hn::Sub(difference, read(3)));
  } else {
    const auto sum_far = hn::Add(read(3), read(4));
    const auto difference_far = hn::Sub(read(3), read(4));
    write(0, hn::Add(hn::Add(read(0), sum), sum_far));
    write(1, hn::MulAdd(hn::Set(Floats(), 2), difference_far, difference));
    write(2, hn::MulAdd(hn::Set(Floats(), 4), sum_far, sum));
    write(3, hn::MulAdd(hn::Set(Floats(), 8), difference_far, hn::Add(difference, read(5))));
  }
}

/// Applies A, the transpose of `gather`, along one line of a tile.
template <int kSide, class Read, class Write>
HWY_INLINE void scatter(const Read& read, const Write& write) {
  const Vector a = read(0);
  const Vector b = read(1);
  write(0, a);
  if constexpr (kSide == 2) {
    write(1, hn::Add(a, b));
    write(2, hn::Sub(a, b));
    write(3, hn::Neg(b));
  } else {
    const Vector c = read(2);
    const Vector d = read(3);
    const auto four = hn::Set(Floats(), 4);
    const auto even_far = hn::MulAdd(four, c, a);
    const auto odd_far = hn::Mul(hn::Set(Floats(), 2), hn::MulAdd(four, d, b));
    write(1, hn::Add(hn::Add(a, c), hn::Add(b, d)));
    write(2, hn::Sub(hn::Add(a, c), hn::Add(b, d)));
    write(3, hn::Add(even_far, odd_far));
    write(4, hn::Sub(even_far, odd_far));
    write(5, d);
  }
}

HWY_INLINE void put(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
HWY_INLINE void put(Vector value, hwy::bfloat16_t* to) {
  const hn::Rebind<hwy::bfloat16_t, Floats> narrow;
  hn::StoreU(hn::DemoteTo(narrow, value), narrow, to);
}

/// Asks for a pixel of the tile after next, since the hardware does not foresee so many short runs.
template <int kSide>
HWY_INLINE void fetch_ahead(const float* pixel, const TileSpan& tiles, int64_t left) {
  const bool wraps = left + int64_t{2} * kSide >= tiles.width;
  const int64_t ahead = int64_t{2} * kSide + (wraps ? (kSide - 1) * tiles.width : 0);
  // As a number, because the address may lie beyond the maps.
  const auto address = reinterpret_cast<uintptr_t>(pixel) + ahead * tiles.channels * sizeof(float);
  hwy::Prefetch(reinterpret_cast<const float*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Calls `visit(top, left, first, transformed, channel)` for each tile and vector of channels,
/// where `first` is the index of that channel at the tile's first output.
template <int kSide, class Stored, class Visit>
HWY_INLINE void for_each_tile(const TileSpan& tiles, const Visit& visit) {
  const int64_t across = (tiles.width + kSide - 1) / kSide;
  const int64_t down = (tiles.height + kSide - 1) / kSide;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const int64_t top = tile / across % down * kSide;
    const int64_t left = tile % across * kSide;
    const int64_t pixel = (tile / (across * down) * tiles.height + top) * tiles.width + left;
    Stored* row = static_cast<Stored*>(tiles.transformed) + (tile - tiles.begin) * tiles.channels;
    for (int64_t channel = 0; channel < tiles.channels; channel += lane_count()) {
      visit(top, left, pixel * tiles.channels + channel, row + channel, channel);
    }
  }
}

/// Spans come by value, so that stores cannot alias their members.
template <int kSide, class Stored>
HWY_FLATTEN void spread_tiles(const TileSpan tiles, const float* maps) {
  constexpr int kWide = kSide + 2;
  for_each_tile<kSide, Stored>(
      tiles, [&](int64_t top, int64_t left, int64_t first, Stored* to, int64_t /*channel*/) {
        HWY_ALIGN float half[kWide][kWide][kWidestVector];
        HWY_UNROLL(6)
        for (int y = 0; y < kWide; ++y) {
          const bool row_inside = top + y > 0 && top + y <= tiles.height;
          const auto read = [&](int x) {
            const bool inside = row_inside && left + x > 0 && left + x <= tiles.width;
            if (!inside) return hn::Zero(Floats());
            const float* pixel = maps + first + ((y - 1) * tiles.width + x - 1) * tiles.channels;
            if (y > 1 && x > 0 && x <= kSide) fetch_ahead<kSide>(pixel, tiles, left);
            return hn::LoadU(Floats(), pixel);
          };
          spread<kSide>(read, [&](int x, Vector value) { hn::Store(value, Floats(), half[y][x]); });
        }
        HWY_UNROLL(6)
        for (int x = 0; x < kWide; ++x) {
          spread<kSide>(
              [&](int y) { return hn::Load(Floats(), half[y][x]); },
              [&](int y, Vector value) { put(value, to + (y * kWide + x) * tiles.matrix_stride); });
        }
      });
}

template <int kSide, class Direction>
HWY_FLATTEN void gather_tiles(const TileSpan tiles, const PointwiseSpan layer) {
  constexpr int kWide = kSide + 2;
  for_each_tile<kSide, float>(tiles, [&](int64_t top, int64_t left, int64_t first,
                                         const float* from, int64_t channel) {
    HWY_ALIGN float half[kSide][kWide][kWidestVector];
    HWY_UNROLL(6)
    for (int x = 0; x < kWide; ++x) {
      gather<kSide>(
          [&](int y) { return hn::LoadU(Floats(), from + (y * kWide + x) * tiles.matrix_stride); },
          [&](int y, Vector value) { hn::Store(value, Floats(), half[y][x]); });
    }
    for (int y = 0; y < kSide && top + y < tiles.height; ++y) {
      const auto write = [&](int x, Vector value) {
        if (left + x >= tiles.width) return;
        const int64_t i = first + (y * tiles.width + x) * tiles.channels;
        fetch_ahead<kSide>(layer.out + i, tiles, left);
        if (layer.added) fetch_ahead<kSide>(layer.added + i, tiles, left);
        Direction::template at<true>(layer, value, i, channel, 0);
      };
      gather<kSide>([&](int x) { return hn::Load(Floats(), half[y][x]); }, write);
    }
  });
}

template <int kSide>
HWY_FLATTEN void scatter_tiles(const TileSpan tiles, const float* maps) {
  constexpr int kWide = kSide + 2;
  for_each_tile<kSide, float>(tiles, [&](int64_t top, int64_t left, int64_t first, float* to,
                                         int64_t /*channel*/) {
    HWY_ALIGN float half[kSide][kWide][kWidestVector];
    for (int y = 0; y < kSide; ++y) {
      const auto read = [&](int x) {
        const bool inside = top + y < tiles.height && left + x < tiles.width;
        return inside ? hn::LoadU(Floats(), maps + first + (y * tiles.width + x) * tiles.channels)
                      : hn::Zero(Floats());
      };
      scatter<kSide>(read, [&](int x, Vector value) { hn::Store(value, Floats(), half[y][x]); });
    }
    for (int x = 0; x < kWide; ++x) {
      scatter<kSide>(
          [&](int y) { return hn::Load(Floats(), half[y][x]); },
          [&](int y, Vector value) { put(value, to + (y * kWide + x) * tiles.matrix_stride); });
    }
  });
}

/// G, whose rows evaluate a kernel at the points 0, ±1, ±2 and ∞, or without ±2.
template <int kSide>
HWY_INLINE float kernel_factor(int row, int column) {
  constexpr float kOfTwo[4][3]{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  constexpr float kOfFour[6][3]{{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                {1, 2, 4}, {1, -2, 4},   {0, 0, 24}};
  return kSide == 2 ? kOfTwo[row][column] : kOfFour[row][column] / 24;
}

/// M X Mᵀ, where M is `factor(row, column)`.
template <int kRows, int kColumns, class Factor, class Read, class Write>
HWY_INLINE void sandwich(const Factor& factor, const Read& read, const Write& write) {
  const auto combine = [&](int row, const auto& term) {
    auto sum = hn::Zero(Floats());
    HWY_UNROLL(6)
    for (int k = 0; k < kColumns; ++k)
      sum = hn::MulAdd(hn::Set(Floats(), factor(row, k)), term(k), sum);
    return sum;
  };
  HWY_ALIGN float half[kColumns][kWidestVector];
  for (int y = 0; y < kRows; ++y) {
    for (int x = 0; x < kColumns; ++x)
      hn::Store(combine(y, [&](int k) { return read(k * kColumns + x); }), Floats(), half[x]);
    HWY_UNROLL(6)
    for (int x = 0; x < kRows; ++x)
      write(y * kRows + x, combine(x, [&](int k) { return hn::Load(Floats(), half[k]); }));
  }
}

/// A few vectors at a time: so many planes at once would evict one another from the cache.
constexpr int64_t kKernelsAtOnce = 128;

template <int kSide, class Stored>
HWY_FLATTEN void spread_kernels(const KernelSpan span) {
  constexpr int kPositions = (kSide + 2) * (kSide + 2);
  HWY_ALIGN Stored staged[kPositions][kKernelsAtOnce];
  for (int64_t first = span.begin; first < span.end; first += kKernelsAtOnce) {
    const int64_t count = HWY_MIN(kKernelsAtOnce, span.end - first);
    for (int64_t i = 0; i < count; i += lane_count()) {
      HWY_ALIGN float kernel[9][kWidestVector];
      for (int place = 0; place < 9; ++place)
        hn::Store(hn::LoadU(Floats(), span.kernels + place * span.plane + first + i), Floats(),
                  kernel[span.turned ? 8 - place : place]);
      sandwich<kSide + 2, 3>(
          kernel_factor<kSide>, [&](int place) { return hn::Load(Floats(), kernel[place]); },
          [&](int position, Vector value) { put(value, staged[position] + i); });
    }
    for (int position = 0; position < kPositions; ++position)
      std::memcpy(static_cast<Stored*>(span.transformed) + position * span.plane + first,
                  staged[position], count * sizeof(Stored));
  }
}

template <int kSide>
HWY_FLATTEN void collect_kernels(const KernelSpan span) {
  constexpr int kPositions = (kSide + 2) * (kSide + 2);
  HWY_ALIGN float staged[kPositions][kKernelsAtOnce];
  for (int64_t first = span.begin; first < span.end; first += kKernelsAtOnce) {
    const int64_t count = HWY_MIN(kKernelsAtOnce, span.end - first);
    for (int position = 0; position < kPositions; ++position)
      std::memcpy(staged[position],
                  static_cast<float*>(span.transformed) + position * span.plane + first,
                  count * sizeof(float));
    for (int64_t i = 0; i < count; i += lane_count()) {
      sandwich<3, kSide + 2>(
          [](int place, int position) { return kernel_factor<kSide>(position, place); },
          [&](int position) { return hn::Load(Floats(), staged[position] + i); },
          [&](int place, Vector value) {
            put(value, span.kernels + place * span.plane + first + i);
          });
    }
  }
}

void spread_any(const TileSpan& tiles, const float* maps) {
  if (tiles.bf16)
    return tiles.side == 2 ? spread_tiles<2, hwy::bfloat16_t>(tiles, maps)
                           : spread_tiles<4, hwy::bfloat16_t>(tiles, maps);
  tiles.side == 2 ? spread_tiles<2, float>(tiles, maps) : spread_tiles<4, float>(tiles, maps);
}

void scatter_any(const TileSpan& tiles, const float* maps) {
  tiles.side == 2 ? scatter_tiles<2>(tiles, maps) : scatter_tiles<4>(tiles, maps);
}

void spread_any_kernels(const KernelSpan& span) {
  if (span.bf16)
    return span.side == 2 ? spread_kernels<2, hwy::bfloat16_t>(span)
                          : spread_kernels<4, hwy::bfloat16_t>(span);
  span.side == 2 ? spread_kernels<2, float>(span) : spread_kernels<4, float>(span);
}

void collect_any_kernels(const KernelSpan& span) {
  span.side == 2 ? collect_kernels<2>(span) : collect_kernels<4>(span);
}

void gather_any(const TileSpan& tiles, const PointwiseSpan& layer, bool backward) {
  if (tiles.side == 2) {
    backward ? gather_tiles<2, Backward>(tiles, layer) : gather_tiles<2, Forward>(tiles, layer);
  } else {
    backward ? gather_tiles<4, Backward>(tiles, layer) : gather_tiles<4, Forward>(tiles, layer);
  }
}

}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

HWY_EXPORT(spread_any);
HWY_EXPORT(gather_any);
HWY_EXPORT(scatter_any);
HWY_EXPORT(spread_any_kernels);
HWY_EXPORT(collect_any_kernels);

void transform_gradients(const TileSpan& tiles, const float* maps) {
  HWY_DYNAMIC_DISPATCH(scatter_any)(tiles, maps);
}
void transform_kernels(const KernelSpan& span) { HWY_DYNAMIC_DISPATCH(spread_any_kernels)(span); }
void gather_kernels(const KernelSpan& span) { HWY_DYNAMIC_DISPATCH(collect_any_kernels)(span); }

void transform_inputs(const TileSpan& tiles, const float* maps) {
  HWY_DYNAMIC_DISPATCH(spread_any)(tiles, maps);
}

void transform_outputs(const TileSpan& tiles, const PointwiseSpan& layer, bool backward) {
  HWY_DYNAMIC_DISPATCH(gather_any)(tiles, layer, backward);
}

}  // namespace temper::kernels::cpu
#endif
