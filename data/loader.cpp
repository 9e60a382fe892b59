#include <temper/data/loader.h>

#include <ATen/ATen.h>

namespace temper::data {

Loader::Loader(Dataset dataset, const at::Tensor& samples, const LoaderOptions& options,
               int64_t epoch)
    : dataset_(std::move(dataset)), options_(options), epoch_(epoch), order_(samples) {
  if (!options.shuffle) return;
  const auto stream = nn::DrawKey{options.seed, epoch}.stream(kernels::Purpose::order);
  order_ = samples.index({keyed_permutation(stream, samples.size(0))});
}

int64_t Loader::batches() const {
  return (samples() + options_.batch_size - 1) / options_.batch_size;
}

dist::Shard Loader::shard(int64_t index) const {
  const int64_t size = std::min(options_.batch_size, samples() - index * options_.batch_size);
  return dist::shard(size, options_.rank, options_.ranks);
}

nn::Batch Loader::batch(int64_t index) const {
  const auto part = shard(index);
  const nn::DrawKey key{options_.seed, epoch_,
                        order_.narrow(0, index * options_.batch_size + part.begin, part.size)};
  const auto images = kernels::crop_and_flip(dataset_.pixels, key.samples, options_.augmentation,
                                             key.stream(kernels::Purpose::augmentation));
  return {.images = images.to(options_.device),
          .labels = dataset_.labels.index({key.samples}).to(options_.device),
          .key = key,
          .trusted = true};
}

}  // namespace temper::data
