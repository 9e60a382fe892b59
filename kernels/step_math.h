#pragma once

#include <c10/macros/Macros.h>

#include <cmath>

/// The attack step's arithmetic on one pixel. Comparisons in place of library calls keep the
/// loops around it vectorisable.
namespace temper::kernels {

template <class Real>
C10_HOST_DEVICE inline Real clamp_between(Real value, Real low, Real high) {
  const Real raised = value > low ? value : low;
  return raised < high ? raised : high;
}

template <class Real>
C10_HOST_DEVICE inline Real linf_step(Real point, Real slope, Real clean, Real size, Real eps) {
  const Real move = (slope > 0 ? size : Real(0)) - (slope < 0 ? size : Real(0));
  return clamp_between(clamp_between(point + move, clean - eps, clean + eps), Real(0), Real(1));
}

/// Sums over one sample, from which an L2 step's length and projection follow without a second
/// reduction. `offset` is the point less the clean image.
struct L2Sums {
  double slope_slope = 0;
  double slope_offset = 0;
  double offset_offset = 0;

  C10_HOST_DEVICE void add(double slope, double offset) {
    slope_slope += slope * slope;
    slope_offset += slope * offset;
    offset_offset += offset * offset;
  }
  C10_HOST_DEVICE void add(const L2Sums& other) {
    slope_slope += other.slope_slope;
    slope_offset += other.slope_offset;
    offset_offset += other.offset_offset;
  }
};

/// The new offset is `along * slope + keep * offset`.
struct L2Step {
  double along = 0;
  double keep = 1;
  bool stalled;

  C10_HOST_DEVICE L2Step(const L2Sums& sums, double size, double eps)
      : stalled(!(sums.slope_slope > 0 && sums.slope_slope < HUGE_VAL)) {
    double squared = sums.offset_offset;
    if (!stalled) {
      along = size / ::sqrt(sums.slope_slope);
      squared += 2 * along * sums.slope_offset + size * size;
    }
    if (squared > eps * eps) keep = eps / ::sqrt(squared);
    along *= keep;
  }

  C10_HOST_DEVICE double operator()(double point, double slope, double clean) const {
    const double move = stalled ? 0.0 : along * slope;
    return clamp_between(clean + keep * (point - clean) + move, 0.0, 1.0);
  }
};

}  // namespace temper::kernels
