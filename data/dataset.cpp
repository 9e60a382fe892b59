#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/data/dataset.h>
#include <temper/data/sources/numbered_classes.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/noise.h>
#include <temper/nn/batch.h>

#include <ATen/ATen.h>
#include <zlib.h>

namespace temper::data {
namespace {

struct TensorImages final : ImageSet {
  at::Tensor labels() const override { return all_labels; }
  std::vector<std::string> class_names() const override { return names; }
  at::Tensor fetch(const at::Tensor& indices) const override {
    const auto rows = indices.to(pixels.device());
    // index_select would first copy all of a channels-last array.
    return pixels.is_contiguous() ? pixels.index_select(0, rows) : pixels.index({rows});
  }
  bool is_in_memory() const override { return true; }
  std::string file(int64_t index) const override { return files.empty() ? "" : files.at(index); }

  at::Tensor pixels;
  at::Tensor all_labels;
  std::vector<std::string> names;
  std::vector<std::string> files;
};

/// Another set's images, each batch after a conversion.
struct ConvertedImages final : ImageSet {
  using Conversion = std::function<at::Tensor(const at::Tensor&)>;
  ConvertedImages(std::shared_ptr<const ImageSet> inner, Conversion convert)
      : inner(std::move(inner)), convert(std::move(convert)) {}

  at::Tensor labels() const override { return inner->labels(); }
  std::vector<std::string> class_names() const override { return inner->class_names(); }
  at::Tensor fetch(const at::Tensor& indices) const override {
    return convert(inner->fetch(indices));
  }
  void prefetch(const at::Tensor& indices) const override { inner->prefetch(indices); }
  void prefetch_pinned(const at::Tensor& indices) const override {
    inner->prefetch_pinned(indices);
  }
  bool is_in_memory() const override { return inner->is_in_memory(); }
  std::string file(int64_t index) const override { return inner->file(index); }
  std::string identity() const override { return inner->identity(); }
  std::string survey_files() const override { return inner->survey_files(); }
  std::shared_ptr<const ImageSet> randomly_cropped(const RandomCrop& crop) const override {
    const auto cropped = inner->randomly_cropped(crop);
    return cropped ? std::make_shared<ConvertedImages>(cropped, convert) : nullptr;
  }

  std::shared_ptr<const ImageSet> redrawn(uint64_t key) const override {
    const auto other = inner->redrawn(key);
    return other ? std::make_shared<ConvertedImages>(other, convert) : nullptr;
  }

  std::shared_ptr<const ImageSet> inner;
  Conversion convert;
};

void hand_over(const at::Tensor& part, const std::function<void(std::string_view)>& take) {
  const auto dense = part.cpu().contiguous();
  take({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
}

struct Crc {
  void operator()(std::string_view part) {
    value = crc32_z(value, reinterpret_cast<const Bytef*>(part.data()), part.size());
  }
  uLong value = 0;
};

}  // namespace

Dataset::Dataset(const at::Tensor& pixels, const at::Tensor& labels,
                 std::vector<std::string> class_names, std::vector<std::string> files)
    : labels(labels), class_names(std::move(class_names)) {
  if (!pixels.defined() || pixels.dim() != 4 || !labels.defined() ||
      !labels.sizes().equals({pixels.size(0)}))
    refuse("a dataset needs N×C×H×W pixels, and N labels");
  const auto held = std::make_shared<TensorImages>();
  held->pixels = pixels.is_floating_point() ? pixels.detach().cpu() : pixels;
  held->all_labels = labels;
  held->names = this->class_names;
  held->files = std::move(files);
  images = held;
}

Dataset Dataset::of(std::shared_ptr<const ImageSet> images) {
  Dataset dataset;
  dataset.labels = images->labels();
  dataset.class_names = images->class_names();
  dataset.images = std::move(images);
  return dataset;
}

std::vector<int64_t> Dataset::image_sizes() const { return fetch(0, 1).sizes().slice(1).vec(); }

at::Tensor Dataset::fetch(const at::Tensor& indices) const {
  if (indices.numel() == 0) return fetch(at::zeros({1}, indices.options())).slice(0, 0, 0);
  const auto fetched = images->fetch(indices.to(labels.device()));
  if (fetched.dim() != 4 || fetched.size(0) != indices.numel() ||
      (fetched.scalar_type() != at::kByte && !fetched.is_floating_point())) {
    refuse("asked for ", indices.numel(), " images, the dataset gives ",
           shape_text(fetched.sizes()), " of type ", fetched.scalar_type(),
           ", but must give them as N×C×H×W bytes or floats");
  }
  if (fetched.is_floating_point() && !((fetched >= 0) & (fetched <= 1)).all().item<bool>()) {
    refuse("the dataset has floats from ", fetched.min().item<double>(), " to ",
           fetched.max().item<double>(),
           ", but pixels lie in [0, 1]; normalisation belongs in the model");
  }
  return fetched.contiguous();
}

at::Tensor Dataset::fetch(int64_t first, int64_t end) const {
  return fetch(at::arange(first, std::min(end, size()), labels.options()));
}

at::Tensor Dataset::fetch_some() const {
  const int64_t count = std::min<int64_t>(size(), nn::is_large_image(image_sizes()) ? 8 : 32);
  // A fixed stride could meet the same class each time.
  return fetch(keyed_permutation(kernels::RngKey(0), size()).slice(0, 0, count));
}

Dataset Dataset::checked(const std::string& what) const {
  if (!images || !labels.defined() || labels.dim() != 1 || labels.scalar_type() != at::kLong)
    refuse(what, " needs images, and one int64 label for each");
  if (size() == 0 || c10::multiply_integers(image_sizes()) == 0) refuse(what, " is empty");
  Dataset named = *this;
  named.labels = labels.cpu();
  constexpr int64_t kMostNumbered = 100'000;
  if (class_names.empty())
    add_numbered_classes(named.class_names,
                         std::min(labels.max().item<int64_t>(), kMostNumbered) + 1);
  if (const auto strays = ((labels < 0) | (labels >= named.classes())).nonzero();
      strays.numel() > 0) {
    const auto first = strays[0].item<int64_t>();
    refuse(what, " has ", named.classes(), " classes, but image ", first, " has the label ",
           labels[first].item<int64_t>());
  }
  return named;
}

Dataset Dataset::converted(const std::function<at::Tensor(const at::Tensor&)>& convert) const {
  Dataset other = *this;
  other.images = std::make_shared<ConvertedImages>(images, convert);
  return other;
}

Dataset Dataset::in_bytes() const {
  if (!has_floats()) return *this;
  return converted(
      [](const at::Tensor& floats) { return (floats.to(at::kFloat) * 255).round().to(at::kByte); });
}

Dataset Dataset::first(int64_t count) const {
  Dataset fewer = *this;
  fewer.labels = labels.slice(0, 0, count);
  if (provenance.rows.defined()) fewer.provenance.rows = provenance.rows.slice(0, 0, count);
  return fewer;
}

Dataset Dataset::with_channels(int64_t channels) const {
  if (image_sizes()[0] != 1 || channels == 1) return *this;
  return converted(
      [channels](const at::Tensor& grey) { return grey.expand({-1, channels, -1, -1}); });
}

Dataset Dataset::resident_on(at::Device device) const {
  if (device.is_cpu() || !images->is_in_memory() || has_floats() ||
      size() * c10::multiply_integers(image_sizes()) > kernels::gpu_memory(device).free / 4)
    return *this;
  Dataset moved = *this;
  moved.labels = labels.to(device);
  moved.images = Dataset(fetch(0, size()).to(device), moved.labels).images;
  return moved;
}

void Dataset::for_all_bytes(const std::function<void(std::string_view)>& take) const {
  constexpr int64_t kAtOnce = 128;
  for (int64_t first = 0; first < size(); first += kAtOnce)
    hand_over(fetch(first, first + kAtOnce), take);
  hand_over(labels, take);
}

uint32_t Dataset::fingerprint() const {
  constexpr int64_t kProbed = 64;
  if (const auto identity = images->identity(); !identity.empty())
    return sampled_fingerprint((size() + kProbed - 1) / kProbed, identity);
  Crc crc;
  for_all_bytes(std::ref(crc));
  return crc.value;
}

uint32_t Dataset::sampled_fingerprint(int64_t step, const std::string& prefix) const {
  Crc crc;
  crc(prefix);
  hand_over(fetch(at::arange(0, size(), step)), std::ref(crc));
  hand_over(labels, std::ref(crc));
  return crc.value;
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
