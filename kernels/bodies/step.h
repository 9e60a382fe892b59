#pragma once

#include <temper/kernels/bodies/thread_block.h>

#include <cmath>

namespace temper::kernels::bodies {

template <class Real>
C10_HOST_DEVICE Real project_linf(Real point, Real clean, Real eps) {
  return clip(smaller(larger(point, clean - eps), clean + eps));
}

/// A NaN grad leaves the pixel in place.
template <class Real>
C10_HOST_DEVICE Real linf_step(Real point, Real grad, Real clean, Real size, Real eps) {
  const Real move = (grad > 0 ? size : Real(0)) - (grad < 0 ? size : Real(0));
  return project_linf(point + move, clean, eps);
}

/// Whether a gradient is all zero or not all finite. Its absolute sum tells both.
template <class Real>
struct GradientHealth {
  Real total;

  C10_HOST_DEVICE void add(Real grad) { total += magnitude(grad); }
  C10_HOST_DEVICE void merge(const GradientHealth& other) { total += other.total; }
  C10_HOST_DEVICE bool is_bad() const { return !(total > 0 && total < HUGE_VAL); }
};

/// An L2 step with its projection. One reduction gives both, so the new offset from the clean image
/// is `along * grad + keep * offset`.
struct L2Move {
  double along = 0;
  double keep = 1;
  bool bad_gradient;

  /// `guard` is added to the gradient's length before dividing by it.
  template <class ThreadBlock, class Stored>
  C10_HOST_DEVICE L2Move(const ThreadBlock& threads, int64_t width, const Stored* point,
                         const Stored* gradient, const Stored* clean, double size, double eps,
                         double guard = 0) {
    const auto sums = threads.template reduce<Sums<double, 3>>(
        width,
        [](auto& sum, int64_t /*i*/, double grad, double from, double centre) {
          sum[0] += grad * grad;
          sum[1] += grad * (from - centre);
          sum[2] += (from - centre) * (from - centre);
        },
        gradient, point, clean);
    bad_gradient = !(sums[0] > 0 && sums[0] < HUGE_VAL);
    double squared = sums[2];
    if (!bad_gradient) {
      along = size / (::sqrt(sums[0]) + guard);
      squared += along * (2 * sums[1] + along * sums[0]);
    }
    if (squared > eps * eps) keep = eps / ::sqrt(squared);
    along *= keep;
  }

  C10_HOST_DEVICE double operator()(double point, double grad, double clean) const {
    return clip(clean + keep * (point - clean) + (bad_gradient ? 0.0 : along * grad));
  }
};

/// One pass over each sample in L∞, and two in L2.
template <class Stored>
struct Step {
  Stored* next;
  bool* bad_gradient;
  const Stored* point;
  const Stored* gradient;
  const Stored* clean;
  int64_t width;
  bool linf;
  double size;
  double eps;
  const double* radii = nullptr;

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    using Real = Wide<Stored>;
    const int64_t at = row * width;
    const double reach = radii ? radii[row] : eps;
    const double stride = radii && reach != eps && eps > 0 ? size * reach / eps : size;
    if (linf) {
      const auto health = threads.template reduce<GradientHealth<Real>>(
          width,
          [length = Real(stride), radius = Real(reach)](auto& seen, int64_t /*i*/, Real& to,
                                                        Real from, Real grad, Real centre) {
            to = linf_step(from, grad, centre, length, radius);
            seen.add(grad);
          },
          next + at, point + at, gradient + at, clean + at);
      threads.once([&] { bad_gradient[row] = health.is_bad(); });
      return;
    }
    const L2Move move(threads, width, point + at, gradient + at, clean + at, stride, reach);
    threads.map(
        width,
        [&](int64_t /*i*/, Real& to, Real from, Real grad, Real centre) {
          to = Real(move(from, grad, centre));
        },
        next + at, point + at, gradient + at, clean + at);
    threads.once([&] { bad_gradient[row] = move.bad_gradient; });
  }
};

}  // namespace temper::kernels::bodies
