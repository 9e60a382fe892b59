#include <temper/core/text.h>
#include <temper/data/loader.h>
#include <temper/data/transforms/mixing.h>

#include <ATen/ATen.h>

#include <numbers>
#include <numeric>

namespace temper::data {
namespace {

/// From pageable memory, a copy would wait for all that the GPU has still to do.
at::Tensor sent_to(at::Device device, const at::Tensor& values) {
  if (values.device() == device) return values;
  const bool pin = values.is_cpu() && values.numel() > 0;
  return (pin ? values.pin_memory() : values)
      .to(device, values.scalar_type(), /*non_blocking=*/pin);
}

/// A text that differs whenever any of the options does.
std::string key_of(const LoaderOptions& options) {
  // A new member stops this from compiling until it is listed.
  const auto& [batch_size, shuffle, augmentation, seed, device, rank, ranks, cutout, cutmix, extra,
               extra_share, mixup] = options;
  const auto& [shift, reflect, flip] = augmentation;
  return c10::str(batch_size, " ", shuffle, " ", shift, " ", reflect, flip, " ", seed, " ", device,
                  " ", rank, " ", ranks, " ", cutout, " ", number_text(cutmix), " ",
                  extra.labels.defined(), " ", number_text(extra_share), " ", number_text(mixup));
}

}  // namespace

Loader::Loader(Dataset dataset, const at::Tensor& samples, const LoaderOptions& options,
               int64_t epoch)
    : dataset_(std::move(dataset)), options_(options), epoch_(epoch), order_(samples) {
  dataset_.files.clear();  // each pending batch copies the loader
  if (options.shuffle) {
    const auto rng = nn::DrawKey{options.seed, epoch}.rng_key(kernels::Purpose::order);
    order_ = samples.index({keyed_permutation(rng, samples.size(0))});
  }
  order_ = order_.cpu();
  if (options.extra_share > 0) mix_in_extra();
  if (kernels::uses_gpu_kernels(options.device) && !dataset_.on_demand &&
      dataset_.pixels.device() == options.device && options.extra_share == 0) {
    order_on_gpu_ = sent_to(options.device, order_.contiguous());
    epoch_on_gpu_ = at::full({}, epoch, order_on_gpu_.options());
  }
}

/// Its places are spread over each batch, so that every rank gets its share. A stride near the
/// golden section visits all extra samples before any twice, and needs no shuffled list of
/// millions.
void Loader::mix_in_extra() {
  const int64_t count = options_.extra.size();
  auto stride = static_cast<int64_t>(static_cast<double>(count) / std::numbers::phi);
  while (std::gcd(stride, count) != 1) ++stride;
  const int64_t size = std::min(options_.batch_size, samples());
  const auto in_batch = std::llround(options_.extra_share * static_cast<double>(size));
  const auto place = at::arange(samples()) % size;
  const auto slots = ((place + 1) * in_batch)
                         .floor_divide(size)
                         .ne((place * in_batch).floor_divide(size))
                         .nonzero()
                         .squeeze(1);
  const auto first = static_cast<int64_t>(
      (kernels::RngKey(options_.seed) / kernels::Purpose::extra_order).key() % count);
  const auto turns = (at::arange(slots.numel()) + first + epoch_ * slots.numel()) % count;
  order_ = order_.index_copy(0, slots, turns * stride % count + dataset_.size());
}

int64_t Loader::batches() const {
  return (samples() + options_.batch_size - 1) / options_.batch_size;
}

dist::Shard Loader::shard(int64_t index) const {
  const int64_t size = std::min(options_.batch_size, samples() - index * options_.batch_size);
  return dist::shard(size, options_.rank, options_.ranks);
}

nn::Batch Loader::fetch(const at::Tensor& samples, const at::Tensor& epoch) const {
  const auto device = options_.device;
  const auto rows = sent_to(dataset_.labels.device(), samples.clamp_max(dataset_.size() - 1));
  auto pixels = sent_to(device, dataset_.fetch(rows));
  auto labels = sent_to(device, dataset_.labels.index_select(0, rows));
  if (options_.extra_share > 0) {
    const auto slots = samples.ge(dataset_.size()).nonzero().squeeze(1);
    const auto extra_rows = samples.index({slots}) - dataset_.size();
    // index_select would first copy all of a channels-last array.
    pixels.index_copy_(0, sent_to(device, slots),
                       sent_to(device, options_.extra.pixels.index({extra_rows}).contiguous()));
    labels.index_copy_(0, sent_to(device, slots),
                       sent_to(device, options_.extra.labels.index({extra_rows})));
  }
  const nn::DrawKey key{options_.seed, epoch_, sent_to(device, samples), epoch};
  return {.images = kernels::crop_and_flip(pixels, key.samples, options_.augmentation,
                                           key.rng_key(kernels::Purpose::augmentation)),
          .labels = labels,
          .key = key,
          .trusted = true};
}

at::Tensor Loader::entries(const at::Tensor& order, int64_t index) const {
  const auto part = shard(index);
  const auto whole = order.narrow(0, index * options_.batch_size, part.total);
  if (!mixes()) return whole.narrow(0, part.begin, part.size);
  // A sample's partner is its neighbour in the whole batch, on whichever rank that is.
  return at::cat({whole.slice(0, -1), whole}).narrow(0, part.begin, part.size + 1);
}

nn::Batch Loader::make(const at::Tensor& samples, const at::Tensor& epoch) const {
  auto batch = fetch(samples, epoch);
  if (mixes()) {
    const auto rows = at::arange(batch.size() - 1, batch.labels.options());
    batch = mix(batch.select(rows + 1), batch.select(rows), options_.cutmix, options_.mixup,
                dataset_.classes());
  }
  return options_.cutout > 0 ? cut_out(batch, options_.cutout) : batch;
}

nn::Batch Loader::batch(int64_t index) const {
  auto made = make(entries(order_, index), {});
  if (dataset_.on_demand && index + 1 < batches()) {
    const auto next = entries(order_, index + 1).clamp_max(dataset_.size() - 1);
    options_.device.is_cpu() ? dataset_.on_demand->prefetch(next)
                             : dataset_.on_demand->prefetch_pinned(next);
  }
  return made;
}

nn::PendingBatch Loader::pending(int64_t index) const {
  if (!order_on_gpu_.defined()) return nn::PendingBatch::of(batch(index));
  const kernels::TensorVector inputs{entries(order_on_gpu_, index), epoch_on_gpu_};
  return {inputs,
          [loader = *this](const kernels::TensorVector& given) {
            return loader.make(given[0], given[1]);
          },
          c10::str(dataset_.pixels.const_data_ptr(), " ", dataset_.labels.const_data_ptr(), " ",
                   key_of(options_))};
}

}  // namespace temper::data
