#pragma once

#include <temper/dist/group.h>

#include <torch/nn/module.h>

namespace temper::dist {

/// What becomes of each rank's buffers after an optimizer step.
enum class Buffers : uint8_t {
  /// Running statistics and other floats become their mean, weighted by sample count. Whole numbers
  /// become rank 0's.
  average,
  /// All buffers become rank 0's, as in PyTorch.
  rank0,
  /// Each rank keeps its own.
  local,
};

/// Gives every rank rank 0's values in one collective. Graphs that saved the tensors stay valid.
void broadcast_together(Group& group, const std::vector<at::Tensor>& tensors);

/// Averages the buffers, apart from the statistics of layers that are synchronised. It averages how
/// far they have moved, so statistics that stood still, frozen ones included, keep their bits.
class StatisticsAverage {
 public:
  /// The statistics must be the same on all ranks.
  explicit StatisticsAverage(const torch::nn::Module& model);

  /// One collective. `weight` is in proportion to the samples that this rank has seen since.
  void reconcile(Group& group, double weight);

 private:
  at::Tensor current() const;

  std::vector<at::Tensor> statistics_;
  std::vector<at::Tensor> others_;
  at::Tensor agreed_;
};

}  // namespace temper::dist
