#pragma once

#include <temper/data/dataset.h>
#include <temper/data/transforms/transform.h>
#include <temper/dist/shard.h>
#include <temper/kernels/augment.h>
#include <temper/nn/pending_batch.h>

namespace temper::data {

struct LoaderOptions {
  /// The batch size, summed over all ranks. The last batch holds the samples that are left.
  int64_t batch_size = 128;
  bool shuffle = false;
  kernels::CropAndFlip augmentation = {};
  uint64_t seed = 0;
  at::Device device = at::kCPU;
  int64_t rank = 0;
  int64_t ranks = 1;
  /// These transforms run in order, after the crop and the flip. At most one may mix samples.
  Transforms transforms = {};
  /// This share of each batch comes from `extra` instead, whose indices follow the dataset's.
  Dataset extra = {};
  double extra_share = 0;
};

/// One pass over some of a dataset's samples. Which samples make up a batch, and how each is
/// augmented, depends on the seed and the epoch, and not on the number of ranks.
class Loader {
 public:
  Loader(Dataset dataset, const at::Tensor& samples, const LoaderOptions& options,
         int64_t epoch = 0);

  int64_t batches() const;
  int64_t samples() const { return order_.size(0); }

  /// This rank's part of batch `index`.
  dist::Shard shard(int64_t index) const;
  nn::Batch batch(int64_t index) const;
  /// The batch that `batch(index)` gives, but with fetching and augmenting still to do if all of
  /// the data is on the GPU.
  nn::PendingBatch pending(int64_t index) const;

 private:
  void mix_in_extra();
  bool mixes() const { return std::ranges::any_of(options_.transforms, &Transform::mixes); }
  /// This rank's entries of `order`. If it mixes, the first one's partner comes before them.
  at::Tensor entries(const at::Tensor& order, int64_t index) const;
  /// Cropped and flipped. `epoch` is on the device, or undefined.
  nn::Batch fetch(const at::Tensor& samples, const at::Tensor& epoch) const;
  nn::Batch make(const at::Tensor& samples, const at::Tensor& epoch) const;

  Dataset dataset_;
  LoaderOptions options_;
  int64_t epoch_;
  at::Tensor order_;
  /// Undefined unless all of the data is there too.
  at::Tensor order_on_gpu_;
  at::Tensor epoch_on_gpu_;
};

}  // namespace temper::data
