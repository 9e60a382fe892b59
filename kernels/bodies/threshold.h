#pragma once

#include <temper/kernels/bodies/thread_block.h>

#include <cmath>

/// The kernels of kernels/threshold.h. Each takes a few passes over a row, and never sorts it.
namespace temper::kernels::bodies {

/// A row's keys on either side of a guess.
template <class Real>
struct Partition {
  /// The weight of the keys at or above the guess, and the least of them, or 0 if none has been
  /// seen.
  Real weight;
  Real least_above;
  Real largest_below;

  C10_HOST_DEVICE void merge(const Partition& other) {
    weight += other.weight;
    const Real least = smaller(least_above, other.least_above);
    least_above = least > 0 ? least : larger(least_above, other.least_above);
    largest_below = larger(other.largest_below, largest_below);
  }
};

template <class Real>
struct TopThreshold {
  Real* threshold;
  const Real* keys;
  const Real* weights;
  const Real* totals;
  int64_t width;

  template <class ThreadBlock>
  C10_HOST_DEVICE Partition<Real> split(const ThreadBlock& threads, int64_t at, Real guess) const {
    const auto add = [guess](Partition<Real>& seen, Real key, Real weight) {
      const bool above = key >= guess;
      seen.merge({above ? weight : 0, above ? key : 0, above ? 0 : key});
    };
    if (weights) {
      return threads.template reduce<Partition<Real>>(
          width,
          [add](auto& seen, int64_t /*i*/, Real key, Real weight) { add(seen, key, weight); },
          keys + at, weights + at);
    }
    return threads.template reduce<Partition<Real>>(
        width, [add](auto& seen, int64_t /*i*/, Real key) { add(seen, key, 1); }, keys + at);
  }

  /// A bisection whose ends move on to the nearest keys.
  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    Real low = 0;
    Real high = split(threads, row * width, Real(HUGE_VAL)).largest_below;
    while (low < high) {
      const Real middle = low + (high - low) / 2;
      const Real guess = middle > low ? middle : high;
      const auto sides = split(threads, row * width, guess);
      if (sides.weight >= totals[row]) {
        low = sides.least_above;
      } else {
        high = sides.largest_below;
      }
    }
    threads.once([&] { threshold[row] = low; });
  }
};

struct Shrinkage {
  double* amount;
  const double* sizes;
  const double* rooms;
  const double* totals;
  int64_t width;

  /// What is left after shrinking by some amount.
  struct Rest {
    double sum;
    /// How many would shrink further.
    double moving;
    double largest_size;

    C10_HOST_DEVICE void merge(const Rest& other) {
      sum += other.sum;
      moving += other.moving;
      largest_size = larger(other.largest_size, largest_size);
    }
  };

  template <class ThreadBlock>
  C10_HOST_DEVICE Rest rest(const ThreadBlock& threads, int64_t at, double by) const {
    return threads.template reduce<Rest>(
        width,
        [by](Rest& seen, int64_t /*i*/, double size, double room) {
          const double left = larger(size - by, 0.0);
          seen.merge(
              {smaller(left, room), (left > 0 ? 1.0 : 0.0) - (left > room ? 1.0 : 0.0), size});
        },
        sizes + at, rooms + at);
  }

  /// The sum is piecewise linear, so Newton's method ends exactly. It may circle, and bisection
  /// then takes over.
  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    constexpr int kMostPasses = 100;
    constexpr double kNearEnough = 1e-10;
    const double total = totals[row];
    Rest now = rest(threads, row * width, 0);
    double low = 0;
    double high = now.sum <= total ? 0 : now.largest_size;
    double by = 0;
    for (int pass = 0; pass < kMostPasses && low < high && total > 0; ++pass) {
      const double newton =
          by + (now.sum - total * (1 - kNearEnough / 2)) / larger(now.moving, 1.0);
      by = now.moving > 0 && newton > low && newton < high ? newton : (low + high) / 2;
      now = rest(threads, row * width, by);
      if (now.sum <= total) high = by;
      if (now.sum >= total * (1 - kNearEnough)) low = by;
    }
    threads.once([&] { amount[row] = high; });
  }
};

}  // namespace temper::kernels::bodies
