#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/io/formats/image.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

using FilterChoice = PreprocessingOptions::Filter;

/// RobustBench's, and that of its XCiTs.
const std::vector<PreprocessingOptions> kNamedPreprocessings{
    {"Res256Crop224", {256}, {224}, FilterChoice::bilinear},
    {"BicubicRes256Crop224", {256}, {224}, FilterChoice::bicubic},
    {"BicubicRes224Crop224", {224}, {224}, FilterChoice::bicubic},
    {"Crop288", {}, {288}, FilterChoice::automatic},
    {"Res224", {224, 224}, {}, FilterChoice::bilinear}};

std::vector<std::string> preprocessing_names() {
  std::vector<std::string> names;
  std::ranges::transform(kNamedPreprocessings, std::back_inserter(names),
                         &PreprocessingOptions::preprocess);
  return names;
}

/// Scaled until it covers `size`, with antialiasing, and cut to that around its centre.
at::Tensor resized(const at::Tensor& image, const std::vector<int64_t>& size) {
  const std::array wanted{size.front(), size.back()};
  if (image.sizes().slice(1).equals(wanted)) return image;
  const auto ratio = [&](int axis) {
    return static_cast<double>(wanted[axis]) / static_cast<double>(image.size(axis + 1));
  };
  auto middle = image;
  for (const int axis : {0, 1}) {
    const auto kept = std::clamp<int64_t>(
        std::llround(static_cast<double>(wanted[axis]) / std::max(ratio(0), ratio(1))), 1,
        image.size(axis + 1));
    middle = middle.narrow(axis + 1, (image.size(axis + 1) - kept) / 2, kept);
  }
  return at::_upsample_bilinear2d_aa(middle.unsqueeze(0).to(at::kFloat), wanted, false)[0]
      .round()
      .to(at::kByte);
}

/// torchvision pads a small image, with the odd pixel after it, and rounds half a surplus to even.
int64_t centre_offset(int64_t size, int64_t kept, bool rounds_down) {
  if (rounds_down && size >= kept) return (size - kept) / 2;
  return size < kept ? -((kept - size) / 2) : std::llrint(static_cast<double>(size - kept) / 2);
}

}  // namespace

void PreprocessingOptions::visit(Fields& field) {
  field("preprocess", preprocess, join(preprocessing_names()));
  field("resize", resize, "the short side, or height and width, to scale each image to")
      .at_least(1)
      .at_most(1e4);
  field("center_crop", center_crop,
        "the side, or height and width, to cut from each image's middle")
      .at_least(1)
      .at_most(1e4);
  field("crop_rounds_down", crop_rounds_down,
        "place that crop as transformers does, and not as torchvision does");
  field("interpolation", interpolation, {"auto", "bilinear", "bicubic"},
        "the Pillow filter that resizes the images");
  field("resize_to_fill", resize_to_fill,
        "a side, or height and width, that the middle of each image is scaled to fill")
      .at_least(1)
      .at_most(1e4);
  field("pillow_cmyk", pillow_cmyk, "").is_internal = true;
}

Preprocessing::Preprocessing(const PreprocessingOptions& options) : parts_(options) {
  if (options.resize.size() > 2) refuse("'data.resize' is a side, or [height, width]");
  if (options.center_crop.size() > 2) refuse("'data.center_crop' is a side, or [height, width]");
  if (options.crop_rounds_down && options.center_crop.empty())
    refuse("'data.crop_rounds_down' needs 'data.center_crop'");
  if (options.resize_to_fill.size() > 2)
    refuse("'data.resize_to_fill' is a side, or [height, width]");
  if (!options.resize_to_fill.empty() &&
      (!options.resize.empty() || follows_pillow() || !options.preprocess.empty()))
    refuse(
        "'data.resize_to_fill' takes the place of 'data.preprocess', 'data.resize', "
        "'data.center_crop' and 'data.interpolation'");
  if (options.pillow_cmyk == false && (follows_pillow() || !options.preprocess.empty()))
    refuse("'data.pillow_cmyk' cannot be false with Pillow's preprocessing");
  if (options.preprocess.empty()) {
    if (options.resize.empty() && options.interpolation != FilterChoice::automatic)
      refuse("'data.interpolation' needs 'data.resize'");
    if (!options.resize.empty() && !follows_pillow())
      refuse(
          "'data.resize' alone could mean two things; add 'data.center_crop' or "
          "'data.interpolation' for torchvision's Resize, or use 'data.resize_to_fill' to crop "
          "each image to that shape and scale it");
    return;
  }
  if (!options.resize.empty() || follows_pillow())
    refuse(
        "'data.preprocess' takes the place of 'data.resize', 'data.center_crop' and "
        "'data.interpolation'");
  const auto named =
      std::ranges::find_if(kNamedPreprocessings, [&](const PreprocessingOptions& each) {
        return lower_case(each.preprocess) == lower_case(options.preprocess);
      });
  if (named == kNamedPreprocessings.end())
    refuse("'data.preprocess' cannot be \"", options.preprocess, "\"; the choices are ",
           join(preprocessing_names()));
  parts_ = *named;
}

Interpolation Preprocessing::interpolation() const {
  return parts_.interpolation == FilterChoice::bicubic ? Interpolation::bicubic
                                                       : Interpolation::bilinear;
}

Framing Preprocessing::framing(int64_t height, int64_t width) const {
  const auto& resize = parts_.resize;
  const auto& crop = parts_.center_crop;
  auto [down, across] = std::pair(height, width);
  if (resize.size() == 2) std::tie(down, across) = std::pair(resize[0], resize[1]);
  if (resize.size() == 1) {
    const int64_t shorter = std::min(height, width);
    std::tie(down, across) = std::pair(resize[0] * height / shorter, resize[0] * width / shorter);
  }
  const auto [kept_down, kept_across] =
      crop.empty() ? std::pair(down, across) : std::pair(crop.front(), crop.back());
  return {
      {0, 0, height, width},
      down,
      across,
      {centre_offset(down, kept_down, parts_.crop_rounds_down == true),
       centre_offset(across, kept_across, parts_.crop_rounds_down == true), kept_down, kept_across},
      interpolation()};
}

at::Tensor Preprocessing::decoded(std::string bytes, const std::string& where, int64_t bits) const {
  const bool as_pillow = parts_.pillow_cmyk.value_or(parts_.resize_to_fill.empty());
  const auto whole = io::decode_image(std::move(bytes), where, as_pillow, bits);
  return parts_.resize_to_fill.empty() ? whole : resized(whole, parts_.resize_to_fill);
}

at::Tensor Preprocessing::applied_to(const at::Tensor& images) const {
  std::vector<at::Tensor> all;
  for (const auto& image : images.unbind()) {
    if (!follows_pillow()) {
      all.push_back(parts_.resize_to_fill.empty() ? image : resized(image, parts_.resize_to_fill));
      continue;
    }
    const auto [channels, height, width] = std::tuple(image.size(0), image.size(1), image.size(2));
    const io::Picture picture({0, 0, height, width});
    at::from_blob(picture.pixel(0, 0), {height, width, io::Picture::kPixelBytes}, at::kByte)
        .zero_()
        .slice(2, 0, 3)
        .copy_(image.permute({1, 2, 0}));
    const auto framed = framing(height, width);
    all.push_back(at::empty({channels, framed.window.height, framed.window.width}, at::kByte));
    Resampler(framed).write(picture, channels, all.back().mutable_data_ptr<uint8_t>());
  }
  return at::stack(all);
}

std::string Preprocessing::text() const {
  const auto& resize = parts_.resize;
  const auto& crop = parts_.center_crop;
  if (const auto& filled = parts_.resize_to_fill; !filled.empty())
    return "cropped and scaled to " + shape_text({filled.front(), filled.back()});
  std::vector<std::string> steps;
  if (!resize.empty())
    steps.push_back(
        c10::str(resize.size() == 1 ? "short side to " : "scaled to ", shape_text(resize),
                 interpolation() == Interpolation::bicubic ? ", bicubic" : ", bilinear"));
  if (!crop.empty())
    steps.push_back("centre crop of " + shape_text({crop.front(), crop.back()}) +
                    (parts_.crop_rounds_down == true ? ", rounded down" : ""));
  return join(steps, "; ");
}

Options preprocessing_among(Options options) {
  std::erase_if(options, [](const auto& option) {
    return std::ranges::count(PreprocessingOptions::kKeys, option.first) == 0;
  });
  return options;
}

Preprocessing preprocessing_in(const Options& options) {
  PreprocessingOptions parts;
  Fields fields;
  parts.visit(fields);
  fields.assign(preprocessing_among(options), "data");
  return Preprocessing(parts);
}

}  // namespace temper::data
