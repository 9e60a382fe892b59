#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace temper::dist {

/// The ranks that work together. Each must call the same collectives in the same order.
class Group {
 public:
  virtual ~Group() = default;

  virtual int64_t rank() const = 0;
  virtual int64_t size() const = 0;

  /// Replaces a contiguous tensor by its sum over the ranks.
  virtual void sum(const at::Tensor& values) = 0;
  /// Replaces a contiguous tensor by rank 0's.
  virtual void broadcast(const at::Tensor& values) = 0;
  /// Every rank's tensor, stacked in rank order.
  virtual at::Tensor gather(const at::Tensor& values) = 0;

  /// How many collectives this rank has started, gradient reductions included.
  virtual int64_t collectives() const = 0;

  bool leads() const { return rank() == 0; }
};

/// A layer that can take its batch statistics over all ranks.
class Synchronisable {
 public:
  virtual ~Synchronisable() = default;
  /// A null group ends it.
  virtual void synchronise(std::shared_ptr<Group> group) = 0;
  virtual bool synchronised() const = 0;
};

}  // namespace temper::dist
