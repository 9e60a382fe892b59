#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/nn/batch.h>

#include <ATen/ATen.h>

namespace temper::nn {

Batch Batch::select(const at::Tensor& rows) const {
  const auto pick = [&](const at::Tensor& values) {
    return values.defined() ? values.index_select(0, rows.to(values.device())) : values;
  };
  Batch chosen{pick(images), pick(labels), pick(targets), key, trusted};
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
