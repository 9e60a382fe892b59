#pragma once

#include <temper/core/registry.h>
#include <temper/nn/batch.h>

namespace temper::data {

/// An augmentation of training batches. Derive from it for one of your own.
class Transform {
 public:
  virtual ~Transform() = default;

  /// Returns the batch with new images of the same shape, which are then clamped to [0, 1]. Draws
  /// must come from `rng` and `batch.key->samples`, as those of `keyed_noise` do. A run then
  /// repeats on any number of ranks, and after a resume.
  virtual nn::Batch operator()(nn::Batch batch, kernels::RngKey rng) const = 0;

  /// Whether the transform mixes each sample with the one before it, and sets `Batch::mixture`. The
  /// batch then begins with an extra sample, which is the first one's partner and is dropped
  /// afterwards.
  virtual bool mixes() const { return false; }

  /// True promises that it never waits for a GPU, and reads nothing on the host that changes. It
  /// can then be part of a training step's CUDA Graph.
  virtual bool capturable() const { return false; }

  /// The registry calls this, so that a graph is replayed only for the same options.
  void identify_by(std::string options) { options_ = std::move(options); }
  std::string identity() const { return typeid(*this).name() + options_; }

 private:
  std::string options_;
};

using Transforms = std::vector<std::shared_ptr<const Transform>>;

/// Each is built from the number of classes and its options.
Registry<Transform, int64_t>& transforms();

}  // namespace temper::data
