#pragma once

#include <temper/kernels/bodies/thread_block.h>

#include <cmath>

namespace temper::kernels::bodies {

enum class Descent : uint8_t { sgd, nesterov, adamw, average };

/// What stays the same from step to step.
struct DescentRule {
  Descent kind;
  double weight_decay = 0;
  double betas[2] = {};
  double eps = 0;
};

/// One update of many float tensors, each of which has the same layout in all its roles.
struct UpdateWeights {
  /// The number of tensors that fit in a kernel's 4 KiB of arguments.
  static constexpr int kMostTensors = 64;
  static constexpr int64_t kInRow = int64_t{16} * kThreadsInBlock;

  struct Slot {
    float* weight;
    /// When an average is updated, this points to the weights that the average follows.
    const float* gradient;
    float* velocity;
    float* square;
    const double* steps;
    int64_t count;
    int32_t first_row;
    bool decays;
  };

  DescentRule rule;
  /// The learning rate and SGD's momentum, or the share of an average that stays.
  const double* rates;
  int tensors;
  Slot slots[kMostTensors];

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    int index = 0;
    while (index + 1 < tensors && slots[index + 1].first_row <= row) ++index;
    const Slot slot = slots[index];
    const int64_t at = (row - slot.first_row) * kInRow;
    const int64_t count = smaller(kInRow, slot.count - at);
    const auto decay = static_cast<float>(slot.decays ? rule.weight_decay : 0);
    const auto rate = static_cast<float>(rates[0]);
    if (rule.kind == Descent::average) {
      threads.map(
          count,
          [taken = static_cast<float>(1 - rates[0])](int64_t /*i*/, float& mean, float now) {
            mean = taken == 1 ? now : mean + taken * (now - mean);
          },
          slot.weight + at, slot.gradient + at);
    } else if (rule.kind == Descent::adamw) {
      const auto length = static_cast<float>(rates[0] / (1 - ::pow(rule.betas[0], *slot.steps)));
      const auto correction = static_cast<float>(::sqrt(1 - ::pow(rule.betas[1], *slot.steps)));
      const float taken[] = {static_cast<float>(1 - rule.betas[0]),
                             static_cast<float>(1 - rule.betas[1])};
      threads.map(
          count,
          [&, eps = static_cast<float>(rule.eps)](int64_t /*i*/, float& weight, float gradient,
                                                  float& mean, float& square) {
            mean += taken[0] * (gradient - mean);
            square += taken[1] * (gradient * gradient - square);
            weight -=
                rate * decay * weight + length * mean / (std::sqrt(square) / correction + eps);
          },
          slot.weight + at, slot.gradient + at, slot.velocity + at, slot.square + at);
    } else {
      threads.map(
          count,
          [&, momentum = static_cast<float>(rates[1]), ahead = rule.kind == Descent::nesterov](
              int64_t /*i*/, float& weight, float gradient, float& velocity) {
            gradient += decay * weight;
            velocity = momentum * velocity + gradient;
            weight -= rate * (ahead ? gradient + momentum * velocity : velocity);
          },
          slot.weight + at, slot.gradient + at, slot.velocity + at);
    }
  }
};

}  // namespace temper::kernels::bodies
