#pragma once

#include <temper/kernels/bodies/key.h>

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
  resized_crop = 11,
  mixup = 12,
  transforms = 13,
  smoothing = 14,
  audit = 15,
};

/// Names one random sequence for each sample of a dataset.
class RngKey {
 public:
  explicit constexpr RngKey(uint64_t seed) : key_(seed) {}

  /// An independent key for one epoch, restart or the like.
  constexpr RngKey operator/(uint64_t branch) const {
    RngKey next = *this;
    next.key_ = bodies::branch_of(key_, branch);
    if (!deferred_.in_memory) return next;
    if (deferred_.later_count == bodies::Key::kMostLater)
      throw std::length_error("an RngKey has too many branches after one on the device");
    next.deferred_.later[next.deferred_.later_count++] = branch;
    return next;
  }
  constexpr RngKey operator/(Purpose purpose) const {
    return *this / static_cast<uint64_t>(purpose);
  }

  /// `*this / branch`, where kernels read the branch from `copy`, an int64 on their device that
  /// outlives the key. `copy` may be undefined.
  RngKey branch(uint64_t branch, const at::Tensor& copy) const;

  constexpr uint64_t key() const { return key_; }
  bodies::Key key_on(at::Device device) const {
    return deferred_.in_memory && device.type() == memory_ ? deferred_ : bodies::Key{key_};
  }

 private:
  uint64_t key_;
  bodies::Key deferred_ = {};
  at::DeviceType memory_ = at::kCPU;
};

enum class Distribution : uint8_t { uniform, normal };

/// Noise of shape `sizes`, whose row i depends only on `rng` and `samples[i]`.
/// Uniform values are multiples of 2^-24 in [0, 1), before a 16-bit type rounds them.
/// `first_blocks`, if defined, says how many blocks of four values each row skips.
at::Tensor keyed_noise(Distribution distribution, RngKey rng, const at::Tensor& samples,
                       at::IntArrayRef sizes, const at::TensorOptions& options,
                       const at::Tensor& first_blocks = {});

/// The numbers below `count`, in the order that `rng` gives them.
at::Tensor keyed_permutation(RngKey rng, int64_t count);

}  // namespace temper::kernels
