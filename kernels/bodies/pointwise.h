#pragma once

#include <temper/kernels/bodies/team.h>

#include <cmath>

namespace temper::kernels::bodies {

/// A fused layer over a flat channels-last tensor, in either direction. A thread takes a group of
/// eight elements, whose ReLU mask is one byte.
template <class Stored, bool kForward>
struct Pointwise {
  using Real = Wide<Stored>;
  static constexpr int64_t kGroup = 8;
  static constexpr int64_t kGroupsInRow = int64_t{2} * kThreadsInBlock;

  Stored* out;
  const Stored* in;
  /// The residual going forward and the addend going back; may be null.
  const Stored* added;
  /// Both repeat after `period` groups.
  const Real* scale;
  const Real* shift;
  uint32_t period;
  int64_t count;
  bool relu;
  bool silu;
  /// What the way back needs: ReLU's mask, or else SiLU's slope or ReLU's output. May be null.
  uint8_t* mask;
  std::conditional_t<kForward, Stored, const Stored>* slope;

  C10_HOST_DEVICE void forward(int64_t group, int64_t phase) const {
    const Window<const Real, kGroup, true> factor(scale, phase);
    const Window<const Real, kGroup, true> offset(shift, phase);
    unsigned open = 0;
    const auto layer = [&](int k, Real& to, Real& kept, Real from, Real residual) {
      to = from * factor.at[k] + offset.at[k] + residual;
      kept = 0;
      if (relu && to <= 0) {  // NaN passes, as in ATen
        to = 0;
      } else {
        open |= 1U << k;
      }
      if (silu) {
        const Real gate = 1 / (1 + std::exp(-to));
        to *= gate;
        kept = gate + to * (1 - gate);
      }
    };
    visit_group<kGroup>(group * kGroup, count, layer, out, slope, in, added);
    if (mask) mask[group] = open;
  }

  C10_HOST_DEVICE void backward(int64_t group, int64_t phase) const {
    const Window<const Real, kGroup, true> factor(scale, phase);
    const unsigned open = mask ? mask[group] : 0;
    const auto layer = [&](int k, Real& to, Real kept, Real from, Real addend) {
      const bool shut = relu && (mask ? (open >> k & 1) == 0 : kept <= 0);
      to = (shut ? 0 : from * factor.at[k] * (silu ? kept : 1)) + addend;
    };
    visit_group<kGroup>(group * kGroup, count, layer, out, slope, in, added);
  }

  template <class Team>
  C10_HOST_DEVICE void operator()(int64_t row, const Team& team) const {
    const int64_t first = row * kGroupsInRow;
    team.map(smaller(kGroupsInRow, (count + kGroup - 1) / kGroup - first), [&](int64_t i) {
      const int64_t phase = static_cast<uint32_t>(first + i) % period * kGroup;
      if constexpr (kForward) {
        forward(first + i, phase);
      } else {
        backward(first + i, phase);
      }
    });
  }
};

}  // namespace temper::kernels::bodies
