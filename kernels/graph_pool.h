#pragma once

#include <temper/kernels/gpu.h>
#include <temper/kernels/verification.h>

#include <optional>

namespace temper::kernels {

/// A CUDA Graph with its own inputs and outputs. All those of one device share their memory, so
/// they take as much as the largest of them, and run one after another in whichever streams they
/// start.
class PooledGraph {
 public:
  /// Captures `work` on copies of `inputs`, the first of which is defined. Throws
  /// c10::OutOfMemoryError if the graphs would leave too little for the largest work so far.
  PooledGraph(const TensorVector& inputs, const Operation& work);
  ~PooledGraph();
  PooledGraph(const PooledGraph&) = delete;
  PooledGraph& operator=(const PooledGraph&) = delete;

  /// Copies of the results for these inputs, or nothing if the graph has been dropped.
  std::optional<TensorVector> replay(const TensorVector& inputs) const;

  static bool any_on(at::Device device);
  /// Frees the memory of all graphs on the device, whichever thread has made them.
  static void drop_all(at::Device device);

  /// Whether this thread's work is being captured, and so must not wait for the GPU.
  static bool capturing();
  /// Keeps `owner` for as long as the graph that is being captured, if there is one.
  static void keep_alive(std::shared_ptr<void> owner);

 private:
  at::Device device_;
};

/// Call it when a kernel or a plan is replaced, so that no graph goes on with the one before.
void outdate_graphs();
/// How often that has happened.
int64_t graph_generation();

}  // namespace temper::kernels
