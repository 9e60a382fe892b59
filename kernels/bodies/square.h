#pragma once

#include <temper/kernels/bodies/noise.h>
#include <temper/kernels/bodies/step.h>

namespace temper::kernels::bodies {

/// The queries in which AutoAttack's windows go through their sizes.
inline constexpr int64_t kSquareSchedule = 10'000;

/// A length in L1 or L2 is the root of a sum of powers.
struct Powers {
  bool l1;

  C10_HOST_DEVICE double of(double value) const { return l1 ? magnitude(value) : value * value; }
  C10_HOST_DEVICE double root(double sum) const { return l1 ? sum : ::sqrt(sum); }
};

/// The shape that Square adds in L1 and L2: a positive and a negative mound, together of unit
/// length.
struct SquarePattern {
  Powers power;
  int side;
  double upper = 1;
  double lower = 1;

  template <class ThreadBlock>
  C10_HOST_DEVICE SquarePattern(const ThreadBlock& threads, int size, Powers powers)
      : power(powers), side(size) {
    const auto squares =
        threads.template reduce<Sums<double, 2>>(int64_t{side} * side, [&](auto& sum, int64_t i) {
          const double value = at(static_cast<int>(i) / side, static_cast<int>(i) % side);
          sum[0] += value > 0 ? power.of(value) : 0;
          sum[1] += value < 0 ? power.of(value) : 0;
        });
    if (side > 1) upper = 1 / power.root(2 * squares[0]);
    lower = 1 / power.root(smaller(side, 2) * squares[1]);
  }

  C10_HOST_DEVICE double mound(int rows, int y, int x) const {
    double height = 0;
    const int ring = larger(magnitude(y - rows / 2), magnitude(x - side / 2));
    for (int j = ring; j <= side / 2; ++j) {
      const double square = (j + 1) * (j + 1);
      height += 1.0 / (power.l1 ? square * square : square);
    }
    return height;
  }

  C10_HOST_DEVICE double at(int y, int x) const {
    const int half = side / 2;
    return y < half ? upper * mound(half, y, x) : -lower * mound(side - half, y - half, x);
  }
};

/// The kernel for `SquareState::propose` in attacks/square.cpp.
template <class Real>
struct SquareProposal {
  /// Comes in as the last proposal, which replaces `best` where `accepted` says so.
  Real* proposal;
  Real* best;
  const bool* accepted;
  const Real* clean;
  const int64_t* samples;
  const int64_t* iteration;
  int channels;
  int height;
  int width;
  uint64_t key;
  bool linf;
  double eps;
  const double* radii = nullptr;
  /// The queries in which the windows go through their sizes.
  int64_t schedule = kSquareSchedule;
  /// Unless `linf`. In L1 a proposal has still to be projected.
  Powers power = {};

  struct Sample {
    Real* proposal;
    const Real* best;
    const Real* clean;
    uint64_t key;
    uint64_t index;
    uint64_t iteration;
    double eps;

    C10_HOST_DEVICE Draws<double> draws(uint64_t block) const {
      return {key, index, iteration << 32 | block};
    }
    C10_HOST_DEVICE int sign(int number) const { return 2 * draws(1 + number).below(0, 2) - 1; }
    C10_HOST_DEVICE double offset(int i) const { return static_cast<double>(best[i]) - clean[i]; }
  };

  C10_HOST_DEVICE int values() const { return channels * height * width; }

  C10_HOST_DEVICE int side(int64_t queries_so_far) const {
    queries_so_far = queries_so_far * kSquareSchedule / schedule;
    double share = 0.8;
    for (int64_t limit = 10; limit <= 8000 && queries_so_far > limit; share /= 2) {
      // 10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000
      limit = limit == 10    ? 50
              : limit == 50  ? 200
              : limit == 200 ? 500
                             : limit + smaller<int64_t>(limit, 2000);
    }
    const int ideal = static_cast<int>(::rint(::sqrt(share * height * width)));
    return smaller(linf ? larger(ideal, 1) : larger(ideal, 3) | 1, smaller(height, width));
  }

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    const int64_t at = row * values();
    const Sample sample{proposal + at,
                        best + at,
                        clean + at,
                        key,
                        static_cast<uint64_t>(samples[row]),
                        static_cast<uint64_t>(iteration[row]),
                        radii ? radii[row] : eps};
    const auto copy = [](int64_t /*i*/, Real& to, Real from) { to = from; };
    if (accepted[row]) {
      threads.map(values(), copy, best + at, read_only(proposal + at));
    } else if (linf) {
      threads.map(values(), copy, proposal + at, sample.best);
    }
    if (linf)
      return sample.iteration == 0 ? start_linf(threads, sample) : change_linf(threads, sample);
    sample.iteration == 0 ? start_mounds(threads, sample) : move_mound(threads, sample);
    if (power.l1) {
      return threads.map(
          values(), [](int64_t /*i*/, Real& to, Real centre) { to += centre; }, sample.proposal,
          sample.clean);
    }
    const auto squared = threads.template reduce<Sums<double, 1>>(
        values(), [](auto& sum, int64_t /*i*/, double offset) { sum[0] += offset * offset; },
        read_only(sample.proposal));
    const double stretch = sample.eps / (::sqrt(squared[0]) + 1e-12);
    threads.map(
        values(),
        [&](int64_t /*i*/, Real& to, Real centre) { to = Real(clip(centre + stretch * to)); },
        sample.proposal, sample.clean);
  }

  /// Vertical stripes.
  template <class ThreadBlock>
  C10_HOST_DEVICE void start_linf(const ThreadBlock& threads, const Sample& sample) const {
    threads.map(channels * width, [&](int stripe) {
      const Real move = Real(sample.eps) * sample.sign(stripe);
      for (int y = 0, i = stripe / width * height * width + stripe % width; y < height;
           ++y, i += width) {
        sample.proposal[i] = clip(sample.clean[i] + move);
      }
    });
  }

  template <class ThreadBlock>
  C10_HOST_DEVICE void change_linf(const ThreadBlock& threads, const Sample& sample) const {
    const int size = side(sample.iteration - 1);
    const auto place = sample.draws(0);
    const int corner = place.below(0, height - size + 1) * width + place.below(1, width - size + 1);
    for (int channel = 0; channel < channels; ++channel) {
      const Real move = 2 * Real(sample.eps) * sample.sign(channel);
      threads.map(size * size, [&](int cell) {
        const int i = channel * height * width + corner + cell / size * width + cell % size;
        sample.proposal[i] = project_linf(sample.best[i] + move, sample.clean[i], Real(sample.eps));
      });
    }
  }

  /// Leaves the offset from the clean image, of any length: a grid of patterns.
  template <class ThreadBlock>
  C10_HOST_DEVICE void start_mounds(const ThreadBlock& threads, const Sample& sample) const {
    const int size = larger(smaller(height, width) / 5, 1);
    const SquarePattern pattern(threads, size, power);
    const int across = width / size;
    const int down = height / size;
    threads.map(values(), [&](int i) {
      const int y = i / width % height - height % size / 2;
      const int x = i % width - width % size / 2;
      sample.proposal[i] = 0;
      if (y < 0 || x < 0 || y / size >= down || x / size >= across) return;
      const int tile = y / size * across + x / size;
      const bool turned = sample.draws(1 + tile).below(1, 2) == 1;
      sample.proposal[i] =
          Real(sample.sign(i / (height * width) * down * across + tile) *
               (turned ? pattern.at(x % size, y % size) : pattern.at(y % size, x % size)));
    });
  }

  /// Empties one window, and gives another the length of both and any that is spare. It leaves the
  /// offset from the clean image, which may have any length.
  template <class ThreadBlock>
  C10_HOST_DEVICE void move_mound(const ThreadBlock& threads, const Sample& sample) const {
    const int size = side(sample.iteration - 1);
    const SquarePattern pattern(threads, size, power);
    const auto place = sample.draws(0);
    const int top = place.below(0, height - size + 1);
    const int left = place.below(1, width - size + 1);
    const int down = place.below(2, height - size + 1) - top;
    const int right = place.below(3, width - size + 1) - left;
    const bool turned = sample.draws(1).below(1, 2) == 1;
    const auto used = threads.template reduce<Sums<double, 1>>(
        values(),
        [power = power](auto& sum, int64_t /*i*/, Real& offset, Real from, Real centre) {
          offset = from - centre;
          sum[0] += power.of(offset);
        },
        sample.proposal, sample.best, sample.clean);

    for (int channel = 0; channel < channels; ++channel) {
      const auto filled = [&](int cell) {
        return (channel * height + top + cell / size) * width + left + cell % size;
      };
      const auto held =
          threads.template reduce<Sums<double, 2>>(size * size, [&](auto& sum, int cell) {
            const int emptied = filled(cell) + down * width + right;
            const int y = cell / size + down;
            const int x = cell % size + right;
            sum[0] += power.of(sample.offset(filled(cell)));
            if (y < 0 || x < 0 || y >= size || x >= size)
              sum[1] += power.of(sample.offset(emptied));
            sample.proposal[emptied] = 0;
          });
      const int sign = sample.sign(channel);
      const auto squared =
          threads.template reduce<Sums<double, 1>>(size * size, [&](auto& sum, int cell) {
            const double shape = turned ? pattern.at(cell % size, cell / size)
                                        : pattern.at(cell / size, cell % size);
            const Real value =
                Real(sign * shape + sample.offset(filled(cell)) / (1e-12 + power.root(held[0])));
            sample.proposal[filled(cell)] = value;
            sum[0] += power.of(value);
          });
      const double budget =
          power.root(larger(power.of(sample.eps) - used[0], 0.0) / channels + held[0] + held[1]) *
          (power.l1 ? channels : 1);
      const Real stretch = Real(budget / (1e-12 + power.root(squared[0])));
      threads.map(size * size, [&](int cell) { sample.proposal[filled(cell)] *= stretch; });
    }
  }
};

}  // namespace temper::kernels::bodies
