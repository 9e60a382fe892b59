#include <temper/kernels/cpu/products.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "temper/kernels/cpu/products.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <temper/kernels/cpu/pointwise-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {

constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kRows = kProductRows;
/// The vectors in a tile's row. AVX-512 has twice the registers.
constexpr int kWide = kLanes == kWidestVector ? 4 : 2;
/// This many rows stay in cache while the panels pass by.
constexpr int64_t kRowsAtOnce = 8 * kRows;

/// Writes kRows rows of kVectors vectors, from `column` on. `rows` has kRows pointers for each tap.
template <int kVectors>
HWY_INLINE void multiply_tile(const float* const* rows, int64_t taps, int64_t depth,
                              const float* panels, int64_t column, float* to, int64_t to_stride) {
  const Floats d;
  const int64_t panel = taps * depth * kWidestVector;
  const float* weights = panels + column / kWidestVector * panel + column % kWidestVector;
  const int64_t next = kLanes == kWidestVector ? panel : kLanes;
  hn::Vec<Floats> sums[kRows * kVectors];
  HWY_UNROLL(24)
  for (auto& sum : sums) sum = hn::Zero(d);
  for (int64_t tap = 0; tap < taps; ++tap, rows += kRows) {
    HWY_UNROLL(2)
    for (int64_t k = 0; k < depth; ++k, weights += kWidestVector) {
      hn::Vec<Floats> right[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, weights + v * next);
      HWY_UNROLL(6)
      for (int64_t row = 0; row < kRows; ++row) {
        const auto left = hn::Set(d, rows[row][k]);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v)
          sums[row * kVectors + v] = hn::MulAdd(left, right[v], sums[row * kVectors + v]);
      }
    }
  }
  HWY_UNROLL(24)
  for (int i = 0; i < kRows * kVectors; ++i)
    hn::StoreU(sums[i], d, to + i / kVectors * to_stride + i % kVectors * kLanes);
}

/// How many vectors the tile at `column` has.
HWY_INLINE int tile_vectors(int64_t column, int64_t outputs) {
  const int64_t left = (outputs - column) / kLanes;
  return left >= kWide ? kWide : HWY_MIN(static_cast<int>(left), 2);
}

template <class... Arguments>
HWY_INLINE void multiply_any_tile(int vectors, Arguments... arguments) {
  if constexpr (kWide > 2) {
    if (vectors == 1) return multiply_tile<1>(arguments...);
    if (vectors == 2) return multiply_tile<2>(arguments...);
  }
  multiply_tile<kWide>(arguments...);
}

HWY_FLATTEN void multiply_matrices(const MatrixProduct& given) {
  const auto [left, panels, result, count, inputs, outputs] = given;
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    const int64_t end = HWY_MIN(count, first + kRowsAtOnce);
    for (int64_t column = 0; column < outputs;) {
      const int vectors = tile_vectors(column, outputs);
      for (int64_t top = first; top < end; top += kRows) {
        const float* rows[kRows];
        for (int64_t row = 0; row < kRows; ++row)
          rows[row] = left + HWY_MIN(top + row, end - 1) * inputs;
        HWY_ALIGN float spare[kRows][kWide * kLanes];
        float* to = result + top * outputs + column;
        const bool whole = top + kRows <= end;
        multiply_any_tile(vectors, rows, 1, inputs, panels, column, whole ? to : spare[0],
                          whole ? outputs : kWide * kLanes);
        for (int64_t row = 0; !whole && row < end - top; ++row)
          std::memcpy(to + row * outputs, spare[row], vectors * kLanes * sizeof(float));
      }
      column += vectors * kLanes;
    }
  }
}

/// Lists what the rows from `first` on read, tile by tile and tap by tap, and where they write. The
/// last tile is filled up with rows of zeros.
HWY_INLINE void gather_rows(const PixelProduct& p, int64_t first, int64_t count, const float** rows,
                            int64_t* places) {
  int64_t sample = first / p.count;
  int64_t index = first % p.count;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t pixel = p.pixels[index];
    const float* maps = p.maps + sample * p.input_pixels * p.channels;
    const int32_t* sources = p.sources + pixel * p.sources_stride;
    const float** own = rows + row / kRows * kRows * p.taps + row % kRows;
    for (int64_t tap = 0; tap < p.taps; ++tap)
      own[tap * kRows] = sources[tap] < 0 ? p.zeros : maps + sources[tap] * p.channels;
    places[row] = (sample * p.output_pixels + pixel) * p.outputs;
    if (++index == p.count) index = 0, ++sample;
  }
  for (int64_t row = count; row % kRows != 0; ++row) {
    for (int64_t tap = 0; tap < p.taps; ++tap)
      rows[(row / kRows * p.taps + tap) * kRows + row % kRows] = p.zeros;
  }
}

/// Both arguments come by value, so that stores cannot alias their members.
template <class Direction>
HWY_FLATTEN void convolve_rows(const PixelProduct p, const PointwiseSpan layer) {
  const float* rows[kRowsAtOnce * kMostTaps];
  int64_t places[kRowsAtOnce];
  HWY_ALIGN float sums[kRowsAtOnce][kWide * kLanes];
  for (int64_t first = p.begin; first < p.end; first += kRowsAtOnce) {
    const int64_t count = HWY_MIN(kRowsAtOnce, p.end - first);
    gather_rows(p, first, count, rows, places);
    for (int64_t column = 0; column < p.outputs;) {
      const int vectors = tile_vectors(column, p.outputs);
      for (int64_t top = 0; top < count; top += kRows)
        multiply_any_tile(vectors, rows + top * p.taps, p.taps, p.channels, p.panels, column,
                          sums[top], kWide * kLanes);
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t i = 0; i < vectors * kLanes; i += kLanes)
          Direction::template at<true>(layer, hn::Load(Floats(), sums[row] + i),
                                       places[row] + column + i, column + i, 0);
      }
      column += vectors * kLanes;
    }
  }
}

void convolve_any(const PixelProduct& product, const PointwiseSpan& layer, bool backward) {
  backward ? convolve_rows<Backward>(product, layer) : convolve_rows<Forward>(product, layer);
}

}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

HWY_EXPORT(multiply_matrices);
HWY_EXPORT(convolve_any);

void multiply(const MatrixProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_matrices)(product); }

void convolve_pixels(const PixelProduct& product, const PointwiseSpan& layer, bool backward) {
  HWY_DYNAMIC_DISPATCH(convolve_any)(product, layer, backward);
}

}  // namespace temper::kernels::cpu
#endif
