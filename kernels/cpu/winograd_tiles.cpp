#include <temper/kernels/cpu/winograd_tiles.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "temper/kernels/cpu/winograd_tiles.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <temper/kernels/cpu/pointwise-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {

using Vector = hn::Vec<Floats>;

/// Bᵀ, along one line of a tile.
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

/// Aᵀ, likewise.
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

/// Calls `visit(top, left, first, transformed, channel)` for each tile and vector of channels,
/// where `first` is the index of that channel at the tile's first output.
template <int kSide, class Visit>
HWY_INLINE void for_each_tile(const TileSpan& tiles, const Visit& visit) {
  const int64_t across = (tiles.width + kSide - 1) / kSide;
  const int64_t down = (tiles.height + kSide - 1) / kSide;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const int64_t top = tile / across % down * kSide;
    const int64_t left = tile % across * kSide;
    const int64_t pixel = (tile / (across * down) * tiles.height + top) * tiles.width + left;
    float* row = tiles.transformed + (tile - tiles.begin) * tiles.channels;
    for (int64_t channel = 0; channel < tiles.channels; channel += lane_count()) {
      visit(top, left, pixel * tiles.channels + channel, row + channel, channel);
    }
  }
}

/// Spans come by value, so that stores cannot alias their members.
template <int kSide>
HWY_FLATTEN void spread_tiles(const TileSpan tiles, const float* maps) {
  constexpr int kWide = kSide + 2;
  for_each_tile<kSide>(tiles, [&](int64_t top, int64_t left, int64_t first, float* to,
                                  int64_t /*channel*/) {
    HWY_ALIGN float half[kWide][kWide][kWidestVector];
    HWY_UNROLL(6)
    for (int y = 0; y < kWide; ++y) {
      const bool row_inside = top + y > 0 && top + y <= tiles.height;
      const auto read = [&](int x) {
        const bool inside = row_inside && left + x > 0 && left + x <= tiles.width;
        return inside ? hn::LoadU(Floats(),
                                  maps + first + ((y - 1) * tiles.width + x - 1) * tiles.channels)
                      : hn::Zero(Floats());
      };
      spread<kSide>(read, [&](int x, Vector value) { hn::Store(value, Floats(), half[y][x]); });
    }
    HWY_UNROLL(6)
    for (int x = 0; x < kWide; ++x) {
      spread<kSide>([&](int y) { return hn::Load(Floats(), half[y][x]); },
                    [&](int y, Vector value) {
                      hn::StoreU(value, Floats(), to + (y * kWide + x) * tiles.matrix_stride);
                    });
    }
  });
}

template <int kSide, class Direction>
HWY_FLATTEN void gather_tiles(const TileSpan tiles, const PointwiseSpan layer) {
  constexpr int kWide = kSide + 2;
  for_each_tile<kSide>(tiles, [&](int64_t top, int64_t left, int64_t first, const float* from,
                                  int64_t channel) {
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
        Direction::template at<true>(layer, value, first + (y * tiles.width + x) * tiles.channels,
                                     channel, 0);
      };
      gather<kSide>([&](int x) { return hn::Load(Floats(), half[y][x]); }, write);
    }
  });
}

void spread_any(const TileSpan& tiles, const float* maps) {
  tiles.side == 2 ? spread_tiles<2>(tiles, maps) : spread_tiles<4>(tiles, maps);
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

void transform_inputs(const TileSpan& tiles, const float* maps) {
  HWY_DYNAMIC_DISPATCH(spread_any)(tiles, maps);
}

void transform_outputs(const TileSpan& tiles, const PointwiseSpan& layer, bool backward) {
  HWY_DYNAMIC_DISPATCH(gather_any)(tiles, layer, backward);
}

}  // namespace temper::kernels::cpu
#endif
