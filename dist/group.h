#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace temper::dist {

/// Averages parameters' gradients over the ranks while a backward pass is still running.
class GradientReducer {
 public:
  virtual ~GradientReducer() = default;
  /// No other backward pass is reduced.
  virtual void backward(const at::Tensor& loss) = 0;
};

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

  virtual std::unique_ptr<GradientReducer> reducer(const std::vector<at::Tensor>& parameters,
                                                   bool unused_parameters) = 0;

  /// How many collectives this rank has started, gradient reductions included.
  virtual int64_t collectives() const = 0;

  /// Ends every rank's process with the first cause that any of them gave, on stderr.
  /// This call returns only if there is no other rank.
  virtual void fail(const std::string& cause, int exit_code) = 0;

  /// A barrier without a timeout, for after work that each rank does alone.
  virtual void wait_for_all() { barrier(); }

  bool leads() const { return rank() == 0; }
  void barrier();
  /// Rank 0's bytes.
  std::string broadcast_text(std::string text);
  /// Every rank's bytes, in rank order.
  std::vector<std::string> gather_text(const std::string& text);
};

/// A group of this process alone.
std::shared_ptr<Group> solo();

/// A layer that can take its batch statistics over all ranks.
class Synchronisable {
 public:
  virtual ~Synchronisable() = default;
  /// Makes the layer take its statistics over `group`. A null group ends the synchronisation.
  virtual void synchronise(std::shared_ptr<Group> group) = 0;
  virtual bool synchronised() const = 0;
};

}  // namespace temper::dist
