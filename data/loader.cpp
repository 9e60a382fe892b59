#include <temper/data/loader.h>

#include <ATen/ATen.h>

namespace temper::data {

Loader::Loader(Dataset dataset, const at::Tensor& samples, const LoaderOptions& options,
               int64_t epoch)
    : dataset_(std::move(dataset)), options_(options), epoch_(epoch), order_(samples) {
  if (options.shuffle) {
    const auto stream = nn::DrawKey{options.seed, epoch}.stream(kernels::Purpose::order);
    order_ = samples.index({keyed_permutation(stream, samples.size(0))});
  }
  order_ = order_.to(dataset_.pixels.device());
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
  const auto rows = order_.narrow(0, index * options_.batch_size + part.begin, part.size);
  // From pageable memory, a copy would wait for all that the GPU has still to do.
  const auto on_device = [&](const at::Tensor& values) {
    if (values.device() == options_.device) return values;
    const bool pin = values.is_cpu() && values.numel() > 0;
    return (pin ? values.pin_memory() : values)
        .to(options_.device, values.scalar_type(), /*non_blocking=*/pin);
  };
  const nn::DrawKey key{options_.seed, epoch_, on_device(rows)};
  return {.images = kernels::crop_and_flip(on_device(dataset_.pixels.index_select(0, rows)),
                                           key.samples, options_.augmentation,
                                           key.stream(kernels::Purpose::augmentation)),
          .labels = on_device(dataset_.labels.index_select(0, rows)),
          .key = key,
          .trusted = true};
}

}  // namespace temper::data
