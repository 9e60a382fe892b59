#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/data/dataset.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/noise.h>

#include <ATen/ATen.h>
#include <zlib.h>

namespace temper::data {
namespace {

struct RepeatedChannels final : ImageSet {
  RepeatedChannels(std::shared_ptr<const ImageSet> grey, int64_t channels)
      : grey(std::move(grey)), channels(channels) {}

  at::Tensor labels() const override { return grey->labels(); }
  std::vector<std::string> class_names() const override { return grey->class_names(); }
  at::Tensor fetch(const at::Tensor& indices) const override {
    return grey->fetch(indices).expand({-1, channels, -1, -1});
  }
  void prefetch(const at::Tensor& indices) const override { grey->prefetch(indices); }
  std::string file(int64_t index) const override { return grey->file(index); }
  std::string identity() const override { return grey->identity(); }
  std::shared_ptr<const ImageSet> randomly_cropped(const RandomCrop& crop) const override {
    const auto cropped = grey->randomly_cropped(crop);
    return cropped ? std::make_shared<RepeatedChannels>(cropped, channels) : nullptr;
  }

  std::shared_ptr<const ImageSet> grey;
  int64_t channels;
};

}  // namespace

Dataset Dataset::of(std::shared_ptr<const ImageSet> images) {
  return {{}, images->labels(), images->class_names(), {}, std::move(images)};
}

std::vector<int64_t> Dataset::image_sizes() const { return fetch(0, 1).sizes().slice(1).vec(); }

at::Tensor Dataset::fetch(const at::Tensor& indices) const {
  if (!on_demand) return pixels.index_select(0, indices.to(pixels.device()));
  if (indices.numel() == 0) return fetch(at::zeros({1}, at::kLong)).slice(0, 0, 0);
  const auto images = on_demand->fetch(indices.cpu());
  if (images.dim() != 4 || images.size(0) != indices.numel() || images.scalar_type() != at::kByte) {
    refuse("asked for ", indices.numel(), " images, the dataset gives ", shape_text(images.sizes()),
           " of type ", images.scalar_type(), ", but must give them as N×C×H×W bytes");
  }
  return images.contiguous();
}

at::Tensor Dataset::fetch(int64_t first, int64_t end) const {
  return on_demand ? fetch(at::arange(first, std::min(end, size()))) : pixels.slice(0, first, end);
}

Dataset Dataset::first(int64_t count) const {
  Dataset fewer = *this;
  if (!on_demand) fewer.pixels = pixels.slice(0, 0, count);
  fewer.labels = labels.slice(0, 0, count);
  if (!files.empty()) fewer.files.resize(fewer.size());
  return fewer;
}

Dataset Dataset::with_channels(int64_t channels) const {
  Dataset coloured = *this;
  if (image_sizes()[0] != 1 || channels == 1) return coloured;
  if (on_demand) {
    coloured.on_demand = std::make_shared<RepeatedChannels>(on_demand, channels);
  } else {
    coloured.pixels = pixels.expand({-1, channels, -1, -1}).contiguous();
  }
  return coloured;
}

Dataset Dataset::resident_on(at::Device device) const {
  Dataset moved = *this;
  if (device.is_cpu() || on_demand || pixels.numel() > kernels::gpu_memory(device).free / 4)
    return moved;
  moved.pixels = pixels.to(device);
  moved.labels = labels.to(device);
  return moved;
}

void Dataset::for_all_bytes(const std::function<void(std::string_view)>& take) const {
  const auto add = [&](const at::Tensor& part) {
    const auto dense = part.cpu().contiguous();
    take({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  };
  constexpr int64_t kAtOnce = 128;
  for (int64_t first = 0; first < (on_demand ? size() : pixels.size(0)); first += kAtOnce)
    add(fetch(first, first + kAtOnce));
  add(labels);
}

std::string Dataset::file(int64_t index) const {
  if (!files.empty()) return files.at(index);
  return on_demand ? on_demand->file(index) : "";
}

uint32_t Dataset::fingerprint() const {
  uLong crc = 0;
  const auto add = [&](std::string_view part) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(part.data()), part.size());
  };
  if (const auto identity = on_demand ? on_demand->identity() : ""; identity.empty()) {
    for_all_bytes(add);
  } else {
    constexpr int64_t kProbed = 64;
    add(identity);
    Dataset{fetch(at::arange(0, size(), (size() + kProbed - 1) / kProbed)), labels}.for_all_bytes(
        add);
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
      keyed_permutation(kernels::RngKey(0) / kernels::Purpose::validation_split, size);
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
