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

void scale_each(const Rows rows, const float* from, const float* factors, float* to) {
  const Floats d;
  for (int64_t first = 0; first < rows.count * rows.width; first += rows.width) {
    for (int64_t i = 0; i < rows.width; i += lane_count())
      hn::StoreU(hn::Mul(hn::LoadU(d, from + first + i), hn::LoadU(d, factors + i)), d,
                 to + first + i);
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

void scale_columns(const Rows& rows, const float* from, const float* factors, float* to) {
  HWY_DYNAMIC_DISPATCH(scale_each)(rows, from, factors, to);
}

}  // namespace temper::kernels::cpu
#endif
