#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/nn/batch.h>

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>

namespace temper::nn {
namespace {

void check_mask(const at::Tensor& mask, const at::Tensor& images) {
  // N×H×W would be taken for C×H×W where the two are equal.
  const bool doubtful =
      mask.dim() == 3 && images.dim() == 4 && mask.size(0) > 1 && mask.size(0) == images.size(0);
  if (doubtful || !at::is_expandable_to(mask.sizes(), images.sizes())) {
    refuse("the mask is ", shape_text(mask.sizes()), ", but the images are ",
           shape_text(images.sizes()), "; give it as H×W, N×1×H×W or N×C×H×W");
  }
  if (mask.scalar_type() != at::kBool && !(mask.eq(0) | mask.eq(1)).all().item<bool>())
    refuse("the mask must hold only 0 and 1, or be of type bool");
}

}  // namespace

at::Tensor DrawKey::present_epoch() const {
  return epoch_on_device.defined() ? epoch_on_device : at::scalar_tensor(epoch, at::kLong);
}

std::string Batch::host_values() const {
  // A new member stops this from compiling until it is listed.
  [[maybe_unused]] const auto& [tensor1, tensor2, tensor3, draws, is_trusted, tensor4, tensor5,
                                tensor6, share, place, tensor7] = *this;
  return c10::str(" ", is_trusted, " ", number_text(share), " ", place,
                  draws ? c10::str(" ", draws->seed, " ", draws->epoch) : "");
}

Batch Batch::select(const at::Tensor& rows) const {
  const auto pick = [&](const at::Tensor& values) {
    return values.defined() ? values.index_select(0, rows.to(values.device())) : values;
  };
  Batch chosen = *this;
  if (mask.defined()) chosen.mask = mask.expand_as(images);
  for (auto* column : chosen.columns()) *column = pick(*column);
  if (chosen.key) chosen.key->samples = pick(chosen.key->samples);
  return chosen;
}

void Batch::check() const {
  if (!images.defined() || images.dim() < 2) {
    refuse("images must be a batch, with the samples along the first dimension");
  }
  if (images.scalar_type() != at::kFloat && images.scalar_type() != at::kDouble) {
    refuse("images are of type ", images.scalar_type(),
           ", but must be float32 or float64 in [0, 1]");
  }
  const auto check_column = [&](const char* name, const at::Tensor& column) {
    if (!column.defined()) refuse("the batch has no ", name);
    if (column.dim() != 1 || column.size(0) != size() || column.scalar_type() != at::kLong) {
      refuse(name, " are ", shape_text(column.sizes()), " of type ", column.scalar_type(), ", but ",
             size(), " images need ", size(), " int64 values");
    }
  };
  check_column("labels", labels);
  if (targets.defined()) check_column("targets", targets);
  if (key) check_column("sample indices", key->samples);
  if (mask.defined()) check_mask(mask, images);
  if (radii.defined() && (!radii.sizes().equals({size()}) || !radii.is_floating_point())) {
    refuse("radii are ", shape_text(radii.sizes()), " of type ", radii.scalar_type(), ", but ",
           size(), " images need ", size(), " floats");
  }
  if (start.defined() && start.sizes() != images.sizes())
    refuse("the start is ", shape_text(start.sizes()), ", but the images are ",
           shape_text(images.sizes()));
  if (trusted || images.numel() == 0) return;

  constexpr double kRounding = 1e-6;
  const auto low = images.min().item<double>();
  const auto high = images.max().item<double>();
  if (std::isnan(low)) refuse("images hold NaN, but must lie in [0, 1]");
  if (low < -kRounding || high > 1 + kRounding) {
    refuse("images range from ", low, " to ", high,
           ", but must lie in [0, 1]; normalisation belongs in the model");
  }
}

}  // namespace temper::nn
