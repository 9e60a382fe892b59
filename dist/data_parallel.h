#pragma once

#include <temper/dist/buffers.h>
#include <temper/dist/shard.h>

namespace temper::dist {

struct DataParallelOptions {
  Buffers buffers = Buffers::average;
  /// Takes BatchNorm's training statistics over all ranks. The layers must be `nn::BatchNorm`.
  bool sync_batch_norm = false;
  /// Lets a loss leave out parameters, which may differ by rank. It costs one more collective.
  bool unused_parameters = false;
  /// Reduces gradients while the backward pass is still running. That hooks into autograd, so no
  /// backward pass can then be captured as a CUDA Graph. Without it, every parameter must be used.
  bool overlaps = true;
};

/// Trains one module on several ranks. It wraps the backward pass and not the forward, so the
/// module is called, attacked and evaluated as on one process.
///
///     parallel.backward(loss, shard);
///     optimizer.step();
///     parallel.reconcile_buffers();
class DataParallel {
 public:
  /// Gives every rank rank 0's weights and buffers. The module must be on its device already.
  /// Tensors `beside` it are shared too, and trained if they require a gradient.
  DataParallel(std::shared_ptr<torch::nn::Module> module, std::shared_ptr<Group> group,
               const DataParallelOptions& options = {}, const std::vector<at::Tensor>& beside = {});
  ~DataParallel();
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;

  /// Leaves on every rank the gradient of the mean loss over all `shard.total` samples of this
  /// optimizer step. `loss` is the mean over this rank's `shard.size`, which may be none.
  void backward(const at::Tensor& loss, const Shard& shard);
  /// Adds gradients as `backward` does, but without communication. Call it for each micro-batch but
  /// the last.
  void accumulate(const at::Tensor& loss, const Shard& shard);

  /// Ends a step whose passes were all `accumulate`, perhaps in a CUDA Graph, in one collective.
  /// `samples` is how many this rank had in them.
  void reduce(int64_t samples);

  /// Applies the buffer policy, in at most one collective.
  void reconcile_buffers();

 private:
  at::Tensor weighted(const at::Tensor& loss, const Shard& shard);
  void synchronise_layers(const std::shared_ptr<Group>& group);

  std::shared_ptr<torch::nn::Module> module_;
  std::shared_ptr<Group> group_;
  DataParallelOptions options_;
  std::vector<at::Tensor> trained_;
  std::unique_ptr<GradientReducer> reducer_;
  std::optional<StatisticsAverage> average_;
  int64_t samples_seen_ = 0;
};

}  // namespace temper::dist
