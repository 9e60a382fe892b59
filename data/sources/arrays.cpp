#include <temper/core/error.h>
#include <temper/data/sources/arrays.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

/// Bytes if all values are pixel levels, and otherwise floats in [0, 1].
at::Tensor as_pixels(const at::Tensor& array, const std::string& where) {
  if (array.scalar_type() == at::kByte) return array;
  // In parts, so that the conversion needs little more memory than its result.
  constexpr int64_t kValuesAtOnce = int64_t{1} << 20;
  const int64_t rows = 1 + kValuesAtOnce * array.size(0) / std::max<int64_t>(1, array.numel());
  const auto parts = array.split(rows);
  std::vector<at::Tensor> ends;
  for (const auto& part : parts) {
    const auto [least, most] = part.to(at::kFloat).aminmax();
    ends.insert(ends.end(), {least, most});
  }
  const auto low = at::stack(ends).min().item<double>();
  const auto high = at::stack(ends).max().item<double>();
  constexpr double kRounding = 1e-3;
  if (!(low >= -kRounding && high <= 255 + kRounding))
    refuse(where, " ranges from ", low, " to ", high,
           ", but pixels lie in [0, 1] or from 0 to 255; normalisation belongs in the model");
  const bool fractions =
      high <= 1 + kRounding && (array.is_floating_point() || array.scalar_type() == at::kBool);
  auto bytes = at::empty(array.sizes(), at::kByte);
  // Sixteen bits hold a level only this closely.
  const double tolerance = array.element_size() == 2 ? 0.1 : 1e-3;
  bool rounded = false;
  for (size_t i = 0; const auto& target : bytes.split(rows)) {
    const auto levels = parts[i++].to(at::kFloat) * (fractions ? 255 : 1);
    target.copy_(levels.round().clamp_(0, 255));
    rounded = rounded || (levels - target).abs_().max().item<double>() > tolerance;
  }
  if (!rounded) return bytes;
  if (!fractions && high < 16)
    refuse(where, " ranges from ", low, " to ", high,
           ", which is neither [0, 1] nor whole pixel levels");
  const auto type = c10::promoteTypes(array.scalar_type(), at::kFloat);
  return array.to(type).div(fractions ? 1 : 255).clamp_(0, 1);
}

}  // namespace

at::Tensor pixels_of(const at::Tensor& array, ChannelOrder order, const std::string& where) {
  if (array.dim() == 3) return as_pixels(array, where).unsqueeze(1);
  if (array.dim() != 4)
    refuse(where, " is ", shape_text(array.sizes()), ", but images are N×H×W, N×H×W×C or N×C×H×W");
  if (order == ChannelOrder::automatic) {
    if ((array.size(1) <= 4) == (array.size(3) <= 4))
      refuse(where, " is ", shape_text(array.sizes()),
             "; say where its channels are with data.order = \"first\" or \"last\"");
    order = array.size(1) <= 4 ? ChannelOrder::first : ChannelOrder::last;
  }
  const auto levels = as_pixels(array, where);
  return order == ChannelOrder::first ? levels : levels.permute({0, 3, 1, 2});
}

at::Tensor labels_of(const at::Tensor& array, const std::string& where) {
  const auto values = array.to(at::kDouble);
  if (array.dim() == 2 && array.size(1) > 1) {
    if (!((values.eq(0) | values.eq(1)).all() & values.sum(1).eq(1).all()).item<bool>())
      refuse(where, " is ", shape_text(array.sizes()),
             " but not one-hot; each image needs one class");
    return values.argmax(1);
  }
  if (array.dim() != 1 && array.dim() != 2)
    refuse(where, " is ", shape_text(array.sizes()), ", but labels are one number for each image");
  constexpr double kMostClasses = 1e5;
  const auto strays =
      values.masked_select(~((values == values.floor()) & (values >= 0) & (values < kMostClasses)));
  if (strays.numel() > 0)
    refuse(where, " holds the label ", strays[0].item<double>(),
           ", but labels are whole numbers from 0 to 99999");
  return values.flatten().to(at::kLong);
}

}  // namespace temper::data
