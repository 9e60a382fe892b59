#include <temper/core/text.h>
#include <temper/data/loader.h>

#include <ATen/ATen.h>

#include <numbers>
#include <numeric>

namespace temper::data {
namespace {

/// Copies `values` to `device` through pinned memory. A copy from pageable memory would wait for
/// all that the GPU has still to do.
at::Tensor sent_to(at::Device device, const at::Tensor& values) {
  if (values.device() == device) return values;
  const bool pin = values.is_cpu() && values.numel() > 0;
  return (pin ? values.pin_memory() : values)
      .to(device, values.scalar_type(), /*non_blocking=*/pin);
}

/// A text that differs whenever any of the options does.
std::string key_of(const LoaderOptions& options) {
  // A new member stops this from compiling until it is listed.
  const auto& [batch_size, shuffle, augmentation, seed, device, rank, ranks, transforms, extra,
               extra_share] = options;
  const auto& [shift, reflect, flip] = augmentation;
  auto key =
      c10::str(batch_size, " ", shuffle, " ", shift, " ", reflect, flip, " ", seed, " ", device,
               " ", rank, " ", ranks, " ", extra.labels.defined(), " ", number_text(extra_share));
  for (const auto& transform : transforms) key += " " + transform->identity();
  return key;
}

}  // namespace

Registry<Transform, int64_t>& transforms() {
  static Registry<Transform, int64_t> registry("augmentation");
  return registry;
}

Loader::Loader(Dataset dataset, const at::Tensor& samples, const LoaderOptions& options,
               int64_t epoch)
    : dataset_(std::move(dataset)), options_(options), epoch_(epoch), order_(samples) {
  if (options.shuffle) {
    const auto rng = nn::DrawKey{options.seed, epoch}.rng_key(kernels::Purpose::order);
    order_ = samples.index({keyed_permutation(rng, samples.size(0))});
  }
  order_ = order_.cpu();
  if (options.extra_share > 0) mix_in_extra();
  if (kernels::uses_gpu_kernels(options.device) && dataset_.labels.device() == options.device &&
      options.extra_share == 0 && std::ranges::all_of(options.transforms, &Transform::capturable)) {
    order_on_gpu_ = sent_to(options.device, order_.contiguous());
    epoch_on_gpu_ = at::full({}, epoch, order_on_gpu_.options());
  }
}

/// The extra data's places are spread over each batch, so that every rank gets its share. A stride
/// near the golden section visits all extra samples before any twice, and needs no shuffled list of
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
  auto pixels = dataset_.fetch(rows);
  // The GPU's kernel reads bytes, so floats are cropped before they go there.
  const bool has_floats = pixels.is_floating_point();
  pixels = has_floats ? as_floats(pixels) : sent_to(device, pixels);
  auto labels = sent_to(device, dataset_.labels.index_select(0, rows));
  if (options_.extra_share > 0) {
    const auto slots = samples.ge(dataset_.size()).nonzero().squeeze(1);
    const auto extra_rows = samples.index({slots}) - dataset_.size();
    const auto extra = options_.extra.fetch(extra_rows);
    pixels.index_copy_(0, sent_to(pixels.device(), slots),
                       has_floats ? as_floats(extra) : sent_to(device, extra));
    labels.index_copy_(0, sent_to(device, slots),
                       sent_to(device, options_.extra.labels.index({extra_rows})));
  }
  const nn::DrawKey key{options_.seed, epoch_, sent_to(device, samples), epoch};
  const auto images =
      kernels::crop_and_flip(pixels, has_floats ? samples : key.samples, options_.augmentation,
                             key.rng_key(kernels::Purpose::augmentation));
  return {.images = sent_to(device, images), .labels = labels, .key = key, .trusted = true};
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
  if (options_.transforms.empty()) return batch;
  const auto sizes = batch.images.sizes().vec();
  const auto rng = batch.key.value().rng_key(kernels::Purpose::transforms);
  for (uint64_t place = 0; const auto& transform : options_.transforms) {
    batch = (*transform)(batch, rng / place++);
    if (batch.images.sizes() != sizes)
      refuse("an augmentation turns ", shape_text(sizes), " into ",
             shape_text(batch.images.sizes()), ", but must keep the shape");
    if (batch.images.is_cpu() && batch.images.isnan().any().item<bool>())
      refuse("an augmentation gives NaN as a pixel");
    batch.images = batch.images.clamp(0, 1);
  }
  return mixes() ? batch.select(at::arange(1, batch.size(), batch.labels.options())) : batch;
}

nn::Batch Loader::batch(int64_t index) const {
  auto made = make(entries(order_, index), {});
  if (index + 1 < batches()) {
    const auto next = entries(order_, index + 1).clamp_max(dataset_.size() - 1);
    options_.device.is_cpu() ? dataset_.images->prefetch(next)
                             : dataset_.images->prefetch_pinned(next);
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
          c10::str(dataset_.images.get(), " ", dataset_.labels.const_data_ptr(), " ",
                   key_of(options_))};
}

}  // namespace temper::data
