#include <temper/core/error.h>
#include <temper/data/dataset.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/noise.h>

#include <ATen/ATen.h>
#include <zlib.h>

namespace temper::data {

Dataset Dataset::first(int64_t count) const {
  Dataset fewer = *this;
  fewer.pixels = pixels.slice(0, 0, count);
  fewer.labels = labels.slice(0, 0, count);
  if (!files.empty()) fewer.files.resize(fewer.size());
  return fewer;
}

Dataset Dataset::with_channels(int64_t channels) const {
  Dataset coloured = *this;
  if (pixels.size(1) == 1) coloured.pixels = pixels.expand({-1, channels, -1, -1}).contiguous();
  return coloured;
}

Dataset Dataset::resident_on(at::Device device) const {
  Dataset moved = *this;
  if (device.is_cpu() || pixels.numel() > kernels::free_gpu_memory(device) / 4) return moved;
  moved.pixels = pixels.to(device);
  moved.labels = labels.to(device);
  return moved;
}

uint32_t Dataset::fingerprint() const {
  uLong crc = 0;
  for (const auto& part : {pixels.contiguous(), labels.contiguous()}) {
    crc = crc32_z(crc, static_cast<const Bytef*>(part.const_data_ptr()), part.nbytes());
  }
  return crc;
}

Holdout hold_out(const Dataset& dataset, int64_t count) {
  const int64_t size = dataset.size();
  if (count == 0) return {at::arange(size), at::empty({0}, at::kLong)};
  const auto class_sizes = dataset.labels.bincount({}, dataset.classes());
  const auto present = class_sizes.gt(0).sum().item<int64_t>();
  for (int64_t label = 0; label < dataset.classes(); ++label) {
    if (class_sizes[label].item<int64_t>() != 1) continue;
    refuse(
        "class '", dataset.class_names[label],
        "' has one image, which cannot be both trained on and held out; set data.validation = 0");
  }
  if (count < present || count > size - present) {
    refuse("data.validation is ", count, ", but with ", size, " images in ", present,
           " classes it must be 0, or from ", present, " to ", size - present);
  }

  // In shuffled order, each sample gets the share of its class that comes before it, and the lowest
  // shares are held out: a class's first sample always is, and its last never.
  const auto order =
      keyed_permutation(kernels::Stream(0) / kernels::Purpose::validation_split, size);
  const auto labels = dataset.labels.index({order});
  const auto label = labels.accessor<int64_t, 1>();
  const auto class_size = class_sizes.accessor<int64_t, 1>();
  std::vector<double> seen(dataset.classes());
  std::vector<double> shares(size);
  for (int64_t i = 0; i < size; ++i) {
    shares[i] = seen[label[i]]++ / static_cast<double>(class_size[label[i]] - 1);
  }
  const auto ranked = order.index({at::tensor(shares, at::kDouble).argsort(/*stable=*/true, 0)});
  return {ranked.slice(0, count).msort(), ranked.slice(0, 0, count).msort()};
}

}  // namespace temper::data
