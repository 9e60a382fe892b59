#pragma once

#include <temper/core/registry.h>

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

/// Labelled images, wherever they are kept. Derive from it for a dataset of your own.
class ImageSet {
 public:
  virtual ~ImageSet() = default;

  /// One int64 for each image.
  virtual at::Tensor labels() const = 0;
  virtual std::vector<std::string> class_names() const = 0;
  /// The images at these int64 indices, N×C×H×W on the CPU, as bytes or as floats in [0, 1]. All
  /// have one size and type, and an index always gives the same image.
  virtual at::Tensor fetch(const at::Tensor& indices) const = 0;
  /// Says that these will be fetched next. It should return at once.
  virtual void prefetch(const at::Tensor& /*indices*/) const {}
  /// Says that these will be fetched next and go to a GPU, which copies from pinned memory without
  /// waiting.
  virtual void prefetch_pinned(const at::Tensor& indices) const { prefetch(indices); }
  /// Whether fetching all of the images is quick, so that a GPU may get a copy of them.
  virtual bool is_in_memory() const { return false; }
  /// The images after `crop` has been applied to larger originals. If this is null, the fetched
  /// images are cropped.
  virtual std::shared_ptr<const ImageSet> randomly_cropped(const RandomCrop& /*crop*/) const {
    return nullptr;
  }
  /// For a set with random transforms: the same samples, each with new draws that depend only on
  /// the key and its index. Training asks for them in each epoch. It is null for any other set.
  virtual std::shared_ptr<const ImageSet> redrawn(uint64_t /*key*/) const { return nullptr; }
  /// A digest of what decides this set's images. If there is one, a fingerprint reads only a few of
  /// the images.
  virtual std::string identity() const { return {}; }
  /// Looks at the files that images are fetched from, refuses one that is plainly damaged, and
  /// returns a digest of them. It is empty if `fingerprint` covers all of the images.
  virtual std::string survey_files() const { return {}; }

  /// Where an image comes from, for reports; it may be empty.
  virtual std::string file(int64_t /*index*/) const { return {}; }
};

/// Where a dataset has come from, for reports.
struct Provenance {
  /// The source's name in `sources()`, and the options that the dataset was read with.
  std::string name = kGiven;
  Options options = {};
  std::string path = {};
  /// "test", "training" or "whole".
  std::string split = "test";
  std::vector<std::string> warnings = {};
  /// Whether the labels are numbers that a list or a program has stated, and not the places of
  /// class names.
  bool states_labels = false;
  /// Each sample's index in the whole set; undefined if they are its first.
  at::Tensor rows = {};
  /// A model's own preprocessing in words, if arrays have been given one.
  std::string preprocessing = {};
  /// Whether a limit may have left samples out.
  bool is_limited = false;
  /// Without labels, all samples have the label 0, and only a defense of the user's trains on them.
  bool has_labels = true;
};

/// The handle on an `ImageSet`. Copies share the images.
struct Dataset {
  Dataset() = default;
  /// Images in memory, N×C×H×W, as bytes or as floats in [0, 1], with an int64 label each. `files`
  /// may name each image's file.
  Dataset(const at::Tensor& pixels, const at::Tensor& labels,
          std::vector<std::string> class_names = {}, std::vector<std::string> files = {});
  static Dataset of(std::shared_ptr<const ImageSet> images);

  std::shared_ptr<const ImageSet> images;
  /// The labels of the first `size()` images.
  at::Tensor labels;
  std::vector<std::string> class_names;
  /// The files or folders that it was read from.
  std::vector<std::string> origins;
  Provenance provenance;

  int64_t size() const { return labels.size(0); }
  int64_t classes() const { return std::ssize(class_names); }

  /// C×H×W.
  std::vector<int64_t> image_sizes() const;
  /// The images at these indices, as bytes or floats, on the device where they are.
  at::Tensor fetch(const at::Tensor& indices) const;
  /// The images from `first` up to `end`, or as many of them as there are.
  at::Tensor fetch(int64_t first, int64_t end) const;

  /// A small batch from all over the dataset.
  at::Tensor fetch_some() const;

  /// Hands `take` the bytes of all images in order, a few at a time, and then those of the labels.
  void for_all_bytes(const std::function<void(std::string_view)>& take) const;
  bool has_floats() const { return fetch(0, 1).is_floating_point(); }

  /// Returns this dataset, with numbers as class names if it has none. Refuses a dataset that is
  /// empty or has a label beyond its classes; the message calls the dataset `what`.
  Dataset checked(const std::string& what) const;
  /// This dataset with its floats rounded to the 256 pixel levels.
  Dataset in_bytes() const;
  /// The first `count` samples, or all of them if there are fewer.
  Dataset first(int64_t count) const;
  /// This dataset with each batch of its images converted when it is fetched.
  Dataset converted(const std::function<at::Tensor(const at::Tensor&)>& convert) const;

  /// Repeats grey images over `channels`, and leaves others as they are.
  Dataset with_channels(int64_t channels) const;

  /// Returns the dataset on `device` if it takes at most a quarter of the free memory there, and
  /// otherwise unchanged.
  Dataset resident_on(at::Device device) const;
  /// A CRC of the pixels and labels, to tell whether two runs or ranks have the same data. Of
  /// images with an `identity` it covers that, the labels, and 64 images spread over the dataset.
  uint32_t fingerprint() const;
  /// A CRC of the labels and of every `step`-th image.
  uint32_t sampled_fingerprint(int64_t step, const std::string& prefix = {}) const;
};

/// Fetched images as floats of this type in [0, 1].
inline at::Tensor as_floats(const at::Tensor& fetched, at::ScalarType type = at::kFloat) {
  return fetched.is_floating_point() ? fetched.to(type) : fetched.to(type).div(255);
}

/// Indices into a dataset, each in rising order.
struct Holdout {
  at::Tensor kept;
  at::Tensor held_out;
};

/// Holds out `count` samples, from every class and in proportion to the classes' sizes.
/// The choice depends on the labels alone, and not on any seed.
Holdout hold_out(const Dataset& dataset, int64_t count);

}  // namespace temper::data
