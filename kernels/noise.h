#pragma once

#include <ATen/core/Tensor.h>

namespace temper::kernels {

/// What a draw is for. The values decide every stored run's draws, so they never change.
enum class Purpose : uint8_t {
  order = 1,
  augmentation = 2,
  validation_split = 3,
  start = 4,
  start_radius = 5,
  dropout = 6,
  unkeyed = 7,
  cutout = 8,
  cutmix = 9,
  extra_order = 10,
};

/// Names one random sequence for each sample of a dataset.
class Stream {
 public:
  explicit constexpr Stream(uint64_t seed) : key_(seed) {}

  /// An independent stream for one epoch, restart or the like (SplitMix64's finaliser).
  constexpr Stream operator/(uint64_t branch) const {
    return Stream(scramble(scramble(key_) + branch));
  }
  constexpr Stream operator/(Purpose purpose) const {
    return *this / static_cast<uint64_t>(purpose);
  }

  constexpr uint64_t key() const { return key_; }

 private:
  static constexpr uint64_t scramble(uint64_t bits) {
    bits += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  uint64_t key_;
};

enum class Distribution : uint8_t { uniform, normal };

/// Noise of shape `sizes`, whose row i depends only on `stream` and `samples[i]`.
/// Uniform values are multiples of 2^-24 in [0, 1), before a 16-bit type rounds them.
at::Tensor keyed_noise(Distribution distribution, Stream stream, const at::Tensor& samples,
                       at::IntArrayRef sizes, const at::TensorOptions& options);

/// The numbers below `count`, in the order that `stream` gives them.
at::Tensor keyed_permutation(Stream stream, int64_t count);

}  // namespace temper::kernels
