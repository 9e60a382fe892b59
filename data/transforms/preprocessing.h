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
  std::optional<bool> pillow_cmyk = {};

  static constexpr std::array kKeys{"preprocess", "resize", "center_crop", "interpolation",
                                    "pillow_cmyk"};

  void visit(Fields& field);
};

/// One of three: nothing; torchvision's Resize and CenterCrop with Pillow's bytes; or, for `resize`
/// alone, a crop to its shape that is then scaled in floats.
class Preprocessing {
 public:
  /// Refuses options that contradict each other.
  explicit Preprocessing(const PreprocessingOptions& options = {});

  bool follows_pillow() const {
    return !parts_.center_crop.empty() ||
           parts_.interpolation != PreprocessingOptions::Filter::automatic;
  }
  /// In the second case.
  Framing framing(int64_t height, int64_t width) const;
  /// In the others: the image in a file's bytes, C×H×W.
  at::Tensor decoded(std::string bytes, const std::string& where, bool* is_dim = nullptr) const;

  Interpolation interpolation() const;
  /// In words, which are the same for a name and for its parts. Empty for nothing.
  std::string text() const;

 private:
  PreprocessingOptions parts_;
};

/// Whether the dataset of this name has these options. A plugin's may use their names otherwise.
inline bool is_of_image_files(const std::string& name) {
  return plain_name(name) == "folders" || plain_name(name) == "webdataset";
}

/// The preprocessing among such a dataset's options.
Preprocessing preprocessing_in(const OptionTexts& options);

}  // namespace temper::data
