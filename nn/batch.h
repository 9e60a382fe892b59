#pragma once

#include <temper/kernels/noise.h>

#include <c10/util/accumulate.h>

#include <optional>

namespace temper::nn {

/// Ties a batch's random draws to its samples, whichever batch or rank they are in.
struct DrawKey {
  uint64_t seed = 0;
  int64_t epoch = 0;
  /// Each sample's index in its dataset.
  at::Tensor samples = {};
  /// In a captured step, `epoch` stands still, and this int64 on the device has the present one.
  at::Tensor epoch_on_device = {};

  /// The epoch as an int64 without dimensions, which is right in a captured step too.
  at::Tensor present_epoch() const;

  kernels::RngKey rng_key(kernels::Purpose purpose) const {
    return (kernels::RngKey(seed) / purpose).branch(epoch, epoch_on_device);
  }
};

struct Batch {
  /// Floats in [0, 1], with the samples along the first dimension.
  at::Tensor images = {};
  at::Tensor labels = {};
  /// The classes that a targeted attack aims at; undefined for an untargeted one.
  at::Tensor targets = {};
  std::optional<DrawKey> key = {};
  /// Set by loaders whose values cannot be out of range, so that a GPU need not be waited for.
  bool trusted = false;
  /// Each sample's own radius, in place of the threat's. Its steps change in proportion.
  at::Tensor radii = {};
  /// Where an attack may change the images: true or 1. It broadcasts to them.
  at::Tensor mask = {};
  /// Each class's share, N×K, for images that mix classes. `labels` then holds the class with the
  /// largest share.
  at::Tensor mixture = {};
  /// The share of each label that a training loss spreads over all classes.
  double smoothing = 0;
  /// The place of the first sample in the whole batch of all ranks.
  int64_t position = 0;
  /// Where the first run of PGD or APGD begins, after a projection; undefined for their own start.
  at::Tensor start = {};

  int64_t size() const { return images.size(0); }

  /// The tensors with a row for each sample, which may be undefined, but for the key's.
  std::array<at::Tensor*, 7> columns() {
    return {&images, &labels, &targets, &radii, &mask, &mixture, &start};
  }

  /// A text that differs whenever a member does that is no tensor.
  std::string host_values() const;

  /// The samples at `rows`.
  Batch select(const at::Tensor& rows) const;

  /// Refuses images outside [0, 1], and labels or keys that do not fit them.
  void check() const;
};

/// Whether images of C×H×W take so much memory that batches of them had better be small.
inline bool is_large_image(at::IntArrayRef sizes) {
  return c10::multiply_integers(sizes.slice(1)) > int64_t{128} * 128;
}

}  // namespace temper::nn
