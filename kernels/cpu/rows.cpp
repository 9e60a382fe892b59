#include <temper/kernels/cpu/rows.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "temper/kernels/cpu/rows.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <temper/kernels/cpu/pointwise-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {

void softmax_rows(const Rows rows, float* scores) {
  const Floats d;
  for (float* row = scores; row < scores + rows.count * rows.width; row += rows.width) {
    auto largest = hn::LoadU(d, row);
    for (int64_t i = 0; i < rows.width; i += lane_count())
      largest = hn::Max(largest, hn::LoadU(d, row + i));
    largest = hn::MaxOfLanes(d, largest);
    auto total = hn::Zero(d);
    for (int64_t i = 0; i < rows.width; i += lane_count()) {
      const auto score = hn::Sub(hn::LoadU(d, row + i), largest);
      // Tiny weights would make denormal products, which are slow.
      const auto power = hn::IfThenZeroElse(hn::Lt(score, hn::Set(d, -60)), exponential(score));
      hn::StoreU(power, d, row + i);
      total = hn::Add(total, hn::MulAdd(score, hn::Zero(d), power));  // so that NaN spreads
    }
    const auto inverse = hn::Div(hn::Set(d, 1), hn::SumOfLanes(d, total));
    for (int64_t i = 0; i < rows.width; i += lane_count())
      hn::StoreU(hn::Mul(hn::LoadU(d, row + i), inverse), d, row + i);
  }
}

void softmax_rows_backward(const Rows rows, const float* weights, float* gradient) {
  const Floats d;
  for (int64_t first = 0; first < rows.count * rows.width; first += rows.width) {
    auto mean = hn::Zero(d);
    for (int64_t i = first; i < first + rows.width; i += lane_count())
      mean = hn::MulAdd(hn::LoadU(d, weights + i), hn::LoadU(d, gradient + i), mean);
    mean = hn::SumOfLanes(d, mean);
    for (int64_t i = first; i < first + rows.width; i += lane_count())
      hn::StoreU(hn::Mul(hn::LoadU(d, weights + i), hn::Sub(hn::LoadU(d, gradient + i), mean)), d,
                 gradient + i);
  }
}

void add_products(const Rows rows, const float* left, const float* right, float* sums) {
  const Floats d;
  for (int64_t first = 0; first < rows.count * rows.width; first += rows.width) {
    for (int64_t i = 0; i < rows.width; i += lane_count())
      hn::StoreU(hn::MulAdd(hn::LoadU(d, left + first + i), hn::LoadU(d, right + first + i),
                            hn::LoadU(d, sums + i)),
                 d, sums + i);
  }
}

void add_moments(const Rows rows, const Centred left, const Centred right, float* sums) {
  const Floats d;
  float* products = sums + rows.width;
  for (int64_t first = 0; first < rows.count * rows.width; first += rows.width) {
    for (int64_t i = 0; i < rows.width; i += lane_count()) {
      const auto own =
          hn::Sub(hn::LoadU(d, left.values + first + i), hn::LoadU(d, left.centres + i));
      const auto other =
          hn::Sub(hn::LoadU(d, right.values + first + i), hn::LoadU(d, right.centres + i));
      hn::StoreU(hn::Add(own, hn::LoadU(d, sums + i)), d, sums + i);
      hn::StoreU(hn::MulAdd(own, other, hn::LoadU(d, products + i)), d, products + i);
    }
  }
}

HWY_INLINE void store_sum(hn::Vec<Floats> values, const Sum result, int64_t i) {
  const Floats d;
  hn::StoreU(result.addend ? hn::Add(values, hn::LoadU(d, result.addend + i)) : values, d,
             result.to + i);
}

void scale_each(const Rows rows, const float* from, const float* factors, const Sum result) {
  const Floats d;
  for (int64_t first = 0; first < rows.count * rows.width; first += rows.width) {
    for (int64_t i = 0; i < rows.width; i += lane_count())
      store_sum(hn::Mul(hn::LoadU(d, from + first + i), hn::LoadU(d, factors + i)), result,
                first + i);
  }
}

/// The mean of `term(i)` over one row, in every lane.
template <class Term>
HWY_INLINE hn::Vec<Floats> row_mean(const Rows rows, int64_t row, const Term& term) {
  const Floats d;
  auto sum = hn::Zero(d);
  for (int64_t i = row * rows.width; i < (row + 1) * rows.width; i += lane_count())
    sum = hn::Add(sum, term(i));
  return hn::Div(hn::SumOfLanes(d, sum), hn::Set(d, static_cast<float>(rows.width)));
}

void normalise_rows(const Rows rows, const float* from, float eps, const Normalised result) {
  const Floats d;
  for (int64_t row = 0; row < rows.count; ++row) {
    const auto mean =
        row_mean(rows, row, [&](int64_t i) HWY_ATTR { return hn::LoadU(d, from + i); });
    const auto centred = [&](int64_t i) HWY_ATTR { return hn::Sub(hn::LoadU(d, from + i), mean); };
    const auto variance =
        row_mean(rows, row, [&](int64_t i) HWY_ATTR { return hn::Mul(centred(i), centred(i)); });
    const float inverse = result.inverses[row] =
        1 / hn::GetLane(hn::Sqrt(hn::Add(variance, hn::Set(d, eps))));
    for (int64_t i = row * rows.width; i < (row + 1) * rows.width; i += lane_count())
      hn::StoreU(hn::Mul(centred(i), hn::Set(d, inverse)), d, result.values + i);
  }
}

/// The normalisation takes away the gradient's mean, and its part along the row.
void normalise_rows_backward(const Rows rows, const Normalised kept, const float* gradient,
                             const Sum result) {
  const Floats d;
  const auto given = [&](int64_t i) HWY_ATTR { return hn::LoadU(d, gradient + i); };
  const auto value = [&](int64_t i) HWY_ATTR { return hn::LoadU(d, kept.values + i); };
  for (int64_t row = 0; row < rows.count; ++row) {
    const auto mean = row_mean(rows, row, given);
    const auto along =
        row_mean(rows, row, [&](int64_t i) HWY_ATTR { return hn::Mul(given(i), value(i)); });
    for (int64_t i = row * rows.width; i < (row + 1) * rows.width; i += lane_count())
      store_sum(hn::Mul(hn::NegMulAdd(along, value(i), hn::Sub(given(i), mean)),
                        hn::Set(d, kept.inverses[row])),
                result, i);
  }
}

void transpose_tiles(const Rows rows, const float* from, int64_t from_stride, float scale,
                     float* to, int64_t to_stride) {
  int64_t top = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> d;
  for (; rows.width >= 4 && top + 4 <= rows.count; top += 4) {
    for (int64_t next = 0; next < rows.width; next += 4) {
      const int64_t left = HWY_MIN(next, rows.width - 4);  // the last tile may overlap
      const auto row = [&](int64_t i) HWY_ATTR {
        return hn::Mul(hn::LoadU(d, from + (top + i) * from_stride + left), hn::Set(d, scale));
      };
      const auto write = [&](int64_t i, auto even, auto odd) HWY_ATTR {
        hn::StoreU(hn::InterleaveLower(d, even, odd), d, to + (left + i) * to_stride + top);
        hn::StoreU(hn::InterleaveUpper(d, even, odd), d, to + (left + i + 1) * to_stride + top);
      };
      write(0, hn::InterleaveLower(d, row(0), row(2)), hn::InterleaveLower(d, row(1), row(3)));
      write(2, hn::InterleaveUpper(d, row(0), row(2)), hn::InterleaveUpper(d, row(1), row(3)));
    }
  }
#endif
  for (; top < rows.count; ++top) {
    for (int64_t i = 0; i < rows.width; ++i)
      to[i * to_stride + top] = scale * from[top * from_stride + i];
  }
}

}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

HWY_EXPORT(softmax_rows);
HWY_EXPORT(softmax_rows_backward);
HWY_EXPORT(add_products);
HWY_EXPORT(add_moments);
HWY_EXPORT(scale_each);
HWY_EXPORT(normalise_rows);
HWY_EXPORT(normalise_rows_backward);
HWY_EXPORT(transpose_tiles);

void softmax(const Rows& rows, float* scores) { HWY_DYNAMIC_DISPATCH(softmax_rows)(rows, scores); }

void softmax_backward(const Rows& rows, const float* weights, float* gradient) {
  HWY_DYNAMIC_DISPATCH(softmax_rows_backward)(rows, weights, gradient);
}

void add_column_products(const Rows& rows, const float* left, const float* right, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_products)(rows, left, right, sums);
}

void add_column_moments(const Rows& rows, Centred left, Centred right, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_moments)(rows, left, right, sums);
}

void scale_columns(const Rows& rows, const float* from, const float* factors, Sum result) {
  HWY_DYNAMIC_DISPATCH(scale_each)(rows, from, factors, result);
}
void normalise(const Rows& rows, const float* from, float eps, Normalised result) {
  HWY_DYNAMIC_DISPATCH(normalise_rows)(rows, from, eps, result);
}
void normalise_backward(const Rows& rows, Normalised kept, const float* gradient, Sum result) {
  HWY_DYNAMIC_DISPATCH(normalise_rows_backward)(rows, kept, gradient, result);
}
void transpose(const Rows& rows, const float* from, int64_t from_stride, float scale, float* to,
               int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(transpose_tiles)(rows, from, from_stride, scale, to, to_stride);
}

}  // namespace temper::kernels::cpu
#endif
