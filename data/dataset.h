#pragma once

#include <ATen/core/Tensor.h>

namespace temper::data {

/// torchvision's RandomResizedCrop: a box of at least this share of the image's area, between 3:4
/// and 4:3, is scaled to this size. Each sample draws its box from the key.
struct RandomCrop {
  int64_t height;
  int64_t width;
  double least_area;
  uint64_t key;
};

/// Labelled images that are made or read on demand. Derive from it for a dataset of your own.
class ImageSet {
 public:
  virtual ~ImageSet() = default;

  /// One int64 for each image.
  virtual at::Tensor labels() const = 0;
  virtual std::vector<std::string> class_names() const = 0;
  /// The images at these int64 indices, as bytes on the CPU, N×C×H×W. All have one size, and an
  /// index always gives the same image.
  virtual at::Tensor fetch(const at::Tensor& indices) const = 0;
  /// Says that these will be fetched next. It should return at once.
  virtual void prefetch(const at::Tensor& /*indices*/) const {}
  /// The same for images that will go to a GPU, which copies from pinned memory without waiting.
  virtual void prefetch_pinned(const at::Tensor& indices) const { prefetch(indices); }
  /// These images so cropped from larger originals. If it is null, the fetched ones are cropped.
  virtual std::shared_ptr<const ImageSet> randomly_cropped(const RandomCrop& /*crop*/) const {
    return nullptr;
  }
  /// A digest of what decides its images. With one, a fingerprint reads only a few of them.
  virtual std::string identity() const { return {}; }
  /// Where an image comes from, for reports; it may be empty.
  virtual std::string file(int64_t /*index*/) const { return {}; }
};

/// Labelled images: in `pixels`, which may be in memory, mapped or on a GPU, or else `on_demand`.
struct Dataset {
  /// Bytes, N×C×H×W.
  at::Tensor pixels = {};
  at::Tensor labels = {};
  std::vector<std::string> class_names = {};
  /// Where each image has a file of its own.
  std::vector<std::string> files = {};
  std::shared_ptr<const ImageSet> on_demand = {};
  /// The files or folders that it was read from, for reports.
  std::vector<std::string> origins = {};

  static Dataset of(std::shared_ptr<const ImageSet> images);

  int64_t size() const { return labels.size(0); }
  int64_t classes() const { return std::ssize(class_names); }

  /// C×H×W.
  std::vector<int64_t> image_sizes() const;
  /// The bytes of the images at these indices, on the device where they are.
  at::Tensor fetch(const at::Tensor& indices) const;
  /// The same from `first` up to `end`, or as many as there are.
  at::Tensor fetch(int64_t first, int64_t end) const;

  /// Hands `take` the bytes of all images in order, a few at a time, and then those of the labels.
  void for_all_bytes(const std::function<void(std::string_view)>& take) const;
  /// Where an image comes from; empty if that is not known.
  std::string file(int64_t index) const;

  /// At most `count` samples.
  Dataset first(int64_t count) const;
  /// Repeats grey images over `channels`, and leaves others as they are.
  Dataset with_channels(int64_t channels) const;

  /// On the device if it takes at most a quarter of the free memory there, and otherwise as it is.
  Dataset resident_on(at::Device device) const;
  /// A CRC of the pixels and labels, to tell whether two runs or ranks have the same data. Of
  /// images with an `identity` it covers that, the labels, and 64 images spread over the dataset.
  uint32_t fingerprint() const;
};

/// Indices into a dataset, each in rising order.
struct Holdout {
  at::Tensor kept;
  at::Tensor held_out;
};

/// Holds out `count` samples, from every class and in proportion to the classes' sizes.
/// The choice depends on the labels alone, and not on any seed.
Holdout hold_out(const Dataset& dataset, int64_t count);

}  // namespace temper::data
