#pragma once

#include <temper/kernels/bodies/pointwise.h>

/// BatchNorm with the batch's statistics, on channels-last maps. Each way has one pass that sums
/// slabs of pixels, a small kernel that joins the slabs in a fixed order, and one pass that writes.
namespace temper::kernels::bodies {

/// Sums Σx and Σx² for each slab and channel, or Σg and Σgx given a gradient g through the
/// activation.
template <class Stored>
struct SlabSums {
  static constexpr int kColumns = 8;
  static constexpr int kLanes = kThreadsInBlock / kColumns;
  static constexpr int kChannelsInRow = kColumns * kGroup;

  /// 2 × channels × slabs.
  float* sums;
  const Stored* input;
  const Stored* gradient;
  Epilogue<Stored, false> activation;
  int channels;
  int pixels;
  int slabs;

  C10_HOST_DEVICE int chunks() const { return (channels + kChannelsInRow - 1) / kChannelsInRow; }

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    // The odd length spreads neighbouring threads over the banks of shared memory.
    using Partial = Sums<float, 2 * kGroup + 1>;
    const int slab = static_cast<int>(row) / chunks();
    const int first_channel = static_cast<int>(row) % chunks() * kChannelsInRow;
    threads.template exchange<Partial>(
        [&](int thread) {
          Partial partial{};
          const int channel = first_channel + thread % kColumns * kGroup;
          if (channel >= channels) return partial;
          const auto first = static_cast<uint32_t>(slab * kLanes + thread / kColumns);
          if (gradient) {
            add_up<true>(partial, first, channel / kGroup);
          } else {
            add_up<false>(partial, first, channel / kGroup);
          }
          return partial;
        },
        [&](int thread, const Partial* all) {
          const int kind = thread / kChannelsInRow;
          const int within = thread % kChannelsInRow;
          if (kind > 1 || first_channel + within >= channels) return;
          float total = 0;
          for (int lane = 0; lane < kLanes; ++lane)
            total += all[lane * kColumns + within / kGroup][kind * kGroup + within % kGroup];
          sums[(kind * channels + first_channel + within) * slabs + slab] = total;
        });
  }

 private:
  template <bool kWithGradient, class Partial>
  C10_HOST_DEVICE C10_ALWAYS_INLINE void add_up(Partial& partial, uint32_t first,
                                                uint32_t column) const {
    const WholeGroups groups;
#ifdef __CUDA_ARCH__
#pragma unroll 4
#endif
    for (uint32_t pixel = first; pixel < static_cast<uint32_t>(pixels); pixel += slabs * kLanes) {
      const uint32_t group = pixel * (channels / kGroup) + column;
      const auto x = groups.load(input, group);
      float value[kGroup];
      (kWithGradient ? groups.load(gradient, group) : x).unpack(value);
      if (kWithGradient)
        activation.differentiate(groups, group, value, activation.fetch(groups, group).mask);
      for (int k = 0; k < kGroup; ++k) {
        partial[k] += value[k];
        partial[kGroup + k] += value[k] * x[k];
      }
    }
  }
};

/// A channel's two sums over all slabs.
struct JoinedSlabs {
  const float* sums;
  int64_t channels;
  int64_t slabs;

  template <class ThreadBlock>
  C10_HOST_DEVICE Sums<double, 2> of(int64_t channel, const ThreadBlock& threads) const {
    return threads.template reduce<Sums<double, 2>>(slabs, [&](auto& total, int64_t slab) {
      total[0] += sums[channel * slabs + slab];
      total[1] += sums[(channels + channel) * slabs + slab];
    });
  }
};

/// The lines of a table of values by channel.
enum Statistic : uint8_t { kMean, kInverseDeviation, kScale, kShift, kStatistics };
enum Coefficient : uint8_t { kToWeight, kToBias, kOfInput, kConstant, kCoefficients };

/// A row is a channel.
struct BatchStatistics {
  float* statistics;
  float* running_mean;
  float* running_variance;
  JoinedSlabs joined;
  const float* weight;
  const float* bias;
  double pixels;
  double momentum;
  double eps;

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    const auto total = joined.of(row, threads);
    threads.once([&] {
      const double mean = total[0] / pixels;
      const double variance = larger(0.0, total[1] / pixels - mean * mean);
      const double inverse = 1 / ::sqrt(variance + eps);
      const double values[] = {mean, inverse, weight[row] * inverse,
                               bias[row] - mean * weight[row] * inverse};
      for (int k = 0; k < kStatistics; ++k)
        statistics[k * joined.channels + row] = static_cast<float>(values[k]);
      const auto follow = [&](float& running, double now) {
        running = static_cast<float>(running + momentum * (now - running));
      };
      follow(running_mean[row], mean);
      follow(running_variance[row], variance * pixels / (pixels - 1));
    });
  }
};

/// A row is a channel. The input's gradient is then `scale * g + of_input * x + constant`.
struct GradientCoefficients {
  float* coefficients;
  JoinedSlabs joined;
  const float* statistics;
  double pixels;

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    const auto total = joined.of(row, threads);
    threads.once([&] {
      const auto of = [&](Statistic line) -> double {
        return statistics[line * joined.channels + row];
      };
      const double to_weight = (total[1] - of(kMean) * total[0]) * of(kInverseDeviation);
      const double of_input = -of(kScale) * of(kInverseDeviation) * to_weight / pixels;
      const double values[] = {to_weight, total[0], of_input,
                               -of(kScale) * total[0] / pixels - of_input * of(kMean)};
      for (int k = 0; k < kCoefficients; ++k)
        coefficients[k * joined.channels + row] = static_cast<float>(values[k]);
    });
  }
};

template <class Stored>
struct NormalisedGradient {
  /// This epilogue's `out` is the input's gradient, to which `added` is added, and its `sum` is the
  /// residual's gradient.
  Epilogue<Stored, false> activation;
  const Stored* input;
  const Stored* gradient;
  const float* scale;
  const float* coefficients;
  uint32_t channels;
  int64_t count;

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    const WholeGroups groups;
    for_groups(row, threads, count, [&](uint32_t group) {
      const uint32_t columns = channels / kGroup;
      const uint32_t column = group % columns;
      const auto operands = activation.fetch(groups, group);
      const auto x = groups.load(input, group);
      float value[kGroup];
      groups.load(gradient, group).unpack(value);
      activation.differentiate(groups, group, value, operands.mask);
      if (activation.sum) groups.store(activation.sum, group, value);
      const auto of_gradient = groups.load(scale, column);
      const auto of_input = groups.load(coefficients, kOfInput * columns + column);
      const auto constant = groups.load(coefficients, kConstant * columns + column);
      for (int k = 0; k < kGroup; ++k)
        value[k] = of_gradient[k] * value[k] + of_input[k] * x[k] + constant[k] + operands.added[k];
      groups.store(activation.out, group, value);
    });
  }
};

/// Running statistics as a scale and a shift. It has one row.
struct FoldedStatistics {
  float* scale;
  float* shift;
  const float* mean;
  const float* variance;
  const float* weight;
  const float* bias;
  int64_t channels;
  float eps;

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t /*row*/, const ThreadBlock& threads) const {
    threads.map(channels, [&](int64_t i) {
      const float factor = weight[i] / std::sqrt(variance[i] + eps);
      shift[i] = bias[i] - mean[i] * factor;
      scale[i] = factor;
    });
  }
};

}  // namespace temper::kernels::bodies
