#pragma once

#include <ATen/core/Tensor.h>

namespace temper::data {

/// Labelled images, held in memory.
struct Dataset {
  /// Bytes, N×C×H×W.
  at::Tensor pixels = {};
  at::Tensor labels = {};
  std::vector<std::string> class_names = {};
  /// Where each image has a file of its own.
  std::vector<std::string> files = {};

  int64_t size() const { return labels.size(0); }
  int64_t classes() const { return std::ssize(class_names); }

  /// At most `count` samples.
  Dataset first(int64_t count) const;
  /// Repeats grey images over `channels`, and leaves others as they are.
  Dataset with_channels(int64_t channels) const;

  /// On the device if it takes at most a quarter of the free memory there, and otherwise as it is.
  Dataset resident_on(at::Device device) const;
  /// A CRC of the pixels and labels, to tell whether two runs or ranks have the same data.
  uint32_t fingerprint() const;
};

/// Indices into a dataset, each in rising order.
struct Holdout {
  at::Tensor kept;
  at::Tensor held_out;
};

/// Holds out `count` samples, from every class and in proportion to the classes' sizes.
/// The choice depends on the labels alone, and not on any seed.
Holdout hold_out(const Dataset& dataset, int64_t count);

}  // namespace temper::data
