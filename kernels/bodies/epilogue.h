#pragma once

#include <temper/kernels/bodies/packed.h>

#include <cmath>

namespace temper::kernels::bodies {

template <class Real>
C10_HOST_DEVICE C10_ALWAYS_INLINE Real sigmoid(Real value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) return __fdividef(1, 1 + __expf(-value));
#endif
  return 1 / (1 + std::exp(-value));
}

template <class Real>
C10_HOST_DEVICE C10_ALWAYS_INLINE Real silu_derivative(Real input) {
  const Real gate = sigmoid(input);
  return gate * (1 + input * (1 - gate));
}

/// The elementwise work between two convolutions, on one group of a channels-last tensor. It ends
/// Temper's own convolution, and is a kernel of its own after cuDNN's.
///
///     forward:   sum = value + bias + before;  out = activation(sum * scale + shift + after)
///     backward:  out = (value + before) * activation' * scale + after
///
/// `added` is `before` or `after`. Every pointer but `out` may be null.
template <class Stored, bool kForward>
struct Epilogue {
  using Real = Wide<Stored>;

  Stored* out;
  Stored* sum;
  const Stored* added;
  bool added_before;
  /// These arrays have a value for each channel.
  const Real* bias;
  const Real* scale;
  const Real* shift;
  bool relu;
  bool silu;
  /// What the backward pass needs: a bit for each open ReLU, or else the activation's input. ReLU's
  /// output serves as well.
  uint8_t* mask;
  Stored* saved;

  C10_HOST_DEVICE const Real* by_channel(int kind) const {
    return kind == 0 ? bias : kind == 1 ? scale : shift;
  }

  /// Loaded apart from their use, so that a caller can have several groups in flight.
  struct Operands {
    Packed<Stored> added;
    unsigned mask;
  };

  template <class Groups>
  C10_HOST_DEVICE C10_ALWAYS_INLINE Operands fetch(const Groups& groups, uint32_t group) const {
    Operands operands{};
    if (added) operands.added = groups.load(added, group);
    if (!kForward && mask) operands.mask = mask[group];
    return operands;
  }

  /// `of_group(kind)` gives this group's part of `by_channel(kind)`.
  template <class Groups, class OfGroup>
  C10_HOST_DEVICE C10_ALWAYS_INLINE void finish(const Groups& groups, uint32_t group,
                                                Real (&value)[kGroup], const Operands& operands,
                                                const OfGroup& of_group) const {
    if (kForward && bias) add(value, of_group(0));
    if (added && added_before) add(value, operands.added);
    if (kForward && sum) groups.store(sum, group, value);
    if (!kForward) differentiate(groups, group, value, operands.mask);
    if (scale) {
      const Packed<Real> factor = of_group(1);
      for (int k = 0; k < kGroup; ++k) value[k] *= factor[k];
    }
    if (kForward && shift) add(value, of_group(2));
    if (added && !added_before) add(value, operands.added);
    if (kForward) activate(groups, group, value);
    groups.store(out, group, value);
  }

  /// Takes a gradient back through the activation.
  template <class Groups>
  C10_HOST_DEVICE C10_ALWAYS_INLINE void differentiate(const Groups& groups, uint32_t group,
                                                       Real (&value)[kGroup], unsigned open) const {
    if (mask) {
      for (int k = 0; k < kGroup; ++k) value[k] = (open >> k & 1) != 0 ? value[k] : 0;
    } else if (relu) {
      const auto input = groups.load(read_only(saved), group);
      for (int k = 0; k < kGroup; ++k) value[k] = input[k] <= 0 ? 0 : value[k];
    } else if (silu) {
      const auto input = groups.load(read_only(saved), group);
      for (int k = 0; k < kGroup; ++k) value[k] *= silu_derivative(input[k]);
    }
  }

 private:
  template <class Other>
  C10_HOST_DEVICE C10_ALWAYS_INLINE static void add(Real (&value)[kGroup], const Other& other) {
    for (int k = 0; k < kGroup; ++k) value[k] += other[k];
  }

  template <class Groups>
  C10_HOST_DEVICE C10_ALWAYS_INLINE void activate(const Groups& groups, uint32_t group,
                                                  Real (&value)[kGroup]) const {
    if (relu) {
      unsigned open = 0;
      for (int k = 0; k < kGroup; ++k) {
        const bool shut = value[k] <= 0;  // NaN passes, as in ATen
        value[k] = shut ? 0 : value[k];
        open |= shut ? 0 : 1U << k;
      }
      if (mask) mask[group] = open;
    } else if (silu) {
      if (saved) groups.store(saved, group, value);
      for (Real& each : value) each *= sigmoid(each);
    }
  }
};

}  // namespace temper::kernels::bodies
