// The fused layer on one vector. Highway includes this once for each instruction set.
#if defined(TEMPER_POINTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_POINTWISE_INL_H
#undef TEMPER_POINTWISE_INL_H
#else
#define TEMPER_POINTWISE_INL_H
#endif

// clang-format off
#include <temper/kernels/cpu/pointwise.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, kWidestVector>;

HWY_INLINE int64_t lane_count() { return static_cast<int64_t>(hn::Lanes(Floats())); }

/// Elements that share a byte of the mask.
HWY_INLINE int64_t mask_density() { return HWY_MIN(lane_count(), 8); }

template <bool kWhole>
HWY_INLINE hn::Vec<Floats> load(const float* from, int64_t count) {
  if constexpr (kWhole) return hn::LoadU(Floats(), from);
  float padded[kWidestVector]{};
  std::memcpy(padded, from, count * sizeof(float));
  return hn::LoadU(Floats(), padded);
}

template <bool kWhole>
HWY_INLINE void store(hn::Vec<Floats> values, float* to, int64_t count) {
  float padded[kWidestVector];
  hn::StoreU(values, Floats(), kWhole ? to : padded);
  if constexpr (!kWhole) std::memcpy(to, padded, count * sizeof(float));
}

/// Evaluates a polynomial by Horner's rule. The constant term comes first.
template <class... Rest>
HWY_INLINE hn::Vec<Floats> polynomial(hn::Vec<Floats> x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return hn::Set(Floats(), first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, hn::Set(Floats(), first));
  }
}

/// e to the power of x, which is first clamped to ±80, as 2ⁿ times a Taylor series.
HWY_INLINE hn::Vec<Floats> exponential(hn::Vec<Floats> x) {
  const Floats d;
  const hn::RebindToSigned<Floats> bits;
  x = hn::Clamp(x, hn::Set(d, -80), hn::Set(d, 80));
  // Adding this rounds to an integer, which the low bits then hold with a float's exponent bias.
  const auto rounder = hn::Set(d, 0x1.8p23F + 127);
  const auto rounded = hn::MulAdd(x, hn::Set(d, 1.44269504F), rounder);
  const auto n = hn::Sub(rounded, rounder);
  const auto rest =
      hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::NegMulAdd(n, hn::Set(d, 0.693359375F), x));
  return hn::Mul(polynomial(rest, 1.F, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720),
                 hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(bits, rounded))));
}

struct Forward {
  template <bool kWhole>
  static HWY_INLINE void at(const PointwiseSpan& s, hn::Vec<Floats> in, int64_t i, int64_t phase,
                            int64_t count) {
    const Floats d;
    auto sum = hn::MulAdd(in, hn::LoadU(d, s.scale + phase), hn::LoadU(d, s.shift + phase));
    if (s.added) sum = hn::Add(sum, load<kWhole>(s.added + i, count));
    const auto one = hn::Set(d, 1);
    if (s.activation == Activation::relu) {
      const auto off = hn::Le(sum, hn::Zero(d));  // false for NaN, which passes as in ATen
      if (s.mask) hn::StoreMaskBits(d, off, s.mask + i / mask_density());
      sum = hn::IfThenZeroElse(off, sum);
    } else if (s.activation == Activation::gelu) {
      // The normal distribution's tail, by formula 26.2.17 of Abramowitz and Stegun.
      const auto density = hn::Mul(hn::Set(d, 0.39894228F),
                                   exponential(hn::Mul(hn::Mul(sum, sum), hn::Set(d, -0.5F))));
      const auto t = hn::Div(one, hn::MulAdd(hn::Abs(sum), hn::Set(d, 0.2316419F), one));
      const auto tail = hn::Mul(
          hn::Mul(density, t),
          polynomial(t, 0.31938153F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F));
      const auto gate = hn::IfThenElse(hn::Lt(sum, hn::Zero(d)), tail, hn::Sub(one, tail));
      if (s.local_grad) store<kWhole>(hn::MulAdd(sum, density, gate), s.local_grad + i, count);
      sum = hn::Mul(sum, gate);
    } else if (s.activation == Activation::silu) {
      const auto gate = hn::Div(one, hn::Add(one, exponential(hn::Neg(sum))));
      sum = hn::Mul(sum, gate);
      if (s.local_grad)
        store<kWhole>(hn::MulAdd(sum, hn::Sub(one, gate), gate), s.local_grad + i, count);
    }
    store<kWhole>(sum, s.out + i, count);
  }
};

struct Backward {
  template <bool kWhole>
  static HWY_INLINE void at(const PointwiseSpan& s, hn::Vec<Floats> in, int64_t i, int64_t phase,
                            int64_t count) {
    const Floats d;
    auto grad = hn::Mul(in, hn::LoadU(d, s.scale + phase));
    if (s.activation == Activation::relu) {
      grad = hn::IfThenZeroElse(hn::LoadMaskBits(d, s.mask + i / mask_density()), grad);
    } else if (s.activation != Activation::none) {
      grad = hn::Mul(grad, load<kWhole>(s.local_grad + i, count));
    }
    if (s.added) grad = hn::Add(grad, load<kWhole>(s.added + i, count));
    store<kWhole>(grad, s.out + i, count);
  }
};

}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
