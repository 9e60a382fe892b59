#include <temper/core/error.h>
#include <temper/nn/normaliser.h>

#include <ATen/ATen.h>

namespace temper::nn {

Normaliser::Normaliser(const Normalisation& normalisation, int64_t channels)
    : per_image_(normalisation.per_image) {
  if (normalisation.mean.empty() && normalisation.std.empty()) return;
  const auto by_channel = [&](const char* name, const std::vector<double>& values) {
    if (values.size() != 1 && std::ssize(values) != channels) {
      refuse("the normalisation's ", name, " has ", values.size(), " values, but the images have ",
             channels, " channels");
    }
    return register_buffer(name,
                           at::tensor(values, at::kDouble).to(at::kFloat).view({1, -1, 1, 1}));
  };
  mean_ = by_channel("mean", normalisation.mean);
  std_ = by_channel("std", normalisation.std);
}

at::Tensor Normaliser::forward(const at::Tensor& images) const {
  if (!per_image_) return mean_.defined() ? (images - mean_) / std_ : images;
  const double least = 1 / std::sqrt(c10::multiply_integers(images.sizes().slice(1)));
  const auto variance = images.var({1, 2, 3}, /*unbiased=*/true, /*keepdim=*/true);
  return (images - images.mean({1, 2, 3}, true)) / variance.clamp_min(least * least).sqrt();
}

}  // namespace temper::nn
