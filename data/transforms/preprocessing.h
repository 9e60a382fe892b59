#pragma once

#include <temper/core/options.h>
#include <temper/core/text.h>
#include <temper/data/transforms/resample.h>

#include <ATen/core/Tensor.h>

namespace temper::data {

/// How image files get one size, as a recipe says it.
struct PreprocessingOptions {
  enum class Filter : uint8_t { automatic, bilinear, bicubic };

  std::string preprocess = {};
  std::vector<int64_t> resize = {};
  std::vector<int64_t> center_crop = {};
  Filter interpolation = Filter::automatic;
  std::vector<int64_t> resize_to_fill = {};
  /// Whether CMYK files get Pillow's colours or OpenCV's. Only stored runs set it.
  std::optional<bool> pillow_cmyk = {};
  std::optional<bool> crop_rounds_down = {};

  static constexpr std::array kKeys{"preprocess",      "resize",         "center_crop",
                                    "interpolation",   "resize_to_fill", "pillow_cmyk",
                                    "crop_rounds_down"};

  void visit(Fields& field);
};

/// Leaves images as they are, or follows torchvision's Resize and CenterCrop with Pillow's bytes,
/// or for `resize_to_fill` crops them to that shape and scales them in floats.
class Preprocessing {
 public:
  /// Refuses options that contradict each other.
  explicit Preprocessing(const PreprocessingOptions& options = {});

  bool follows_pillow() const {
    return !parts_.center_crop.empty() ||
           parts_.interpolation != PreprocessingOptions::Filter::automatic;
  }
  /// How an image of this size is scaled and cropped, if this preprocessing `follows_pillow`.
  Framing framing(int64_t height, int64_t width) const;
  /// The C×H×W image in a file's bytes, for a preprocessing where `follows_pillow` is false.
  at::Tensor decoded(std::string bytes, const std::string& where, int64_t bits) const;
  /// What becomes of N×C×H×W bytes, which are grey or RGB.
  at::Tensor applied_to(const at::Tensor& images) const;

  Interpolation interpolation() const;
  /// Describes the preprocessing in words, which are the same whether it was given by name or by
  /// its parts. The text is empty if there is no preprocessing.
  std::string text() const;

 private:
  PreprocessingOptions parts_;
};

/// Whether the dataset of this name has these options. A plugin's may use their names otherwise.
inline bool is_of_image_files(const std::string& name) {
  return plain_name(name) == "folders" || plain_name(name) == "webdataset";
}

/// Those of such a dataset's options that make its preprocessing.
Options preprocessing_among(Options options);

/// The preprocessing among such a dataset's options.
Preprocessing preprocessing_in(const Options& options);

}  // namespace temper::data
