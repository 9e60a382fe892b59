#pragma once

#include <temper/nn/batch.h>

#include <ATen/ATen.h>

namespace temper::data {

/// Four uniform numbers for each sample, each N×1.
inline std::vector<at::Tensor> draws_for(const nn::Batch& batch, kernels::Purpose purpose) {
  const auto& key = batch.key.value();
  return keyed_noise(kernels::Distribution::uniform, key.rng_key(purpose), key.samples,
                     {batch.size(), 4}, batch.images.options())
      .split(1, 1);
}

/// N×1×H×W. The first two draws place its centre, and it may reach beyond the image.
inline at::Tensor random_box(const at::Tensor& images, const std::vector<at::Tensor>& draws,
                             const at::Tensor& height, const at::Tensor& width) {
  const auto inside = [&](int axis, const at::Tensor& length) {
    const int64_t size = images.size(2 + axis);
    const auto offset =
        at::arange(size, images.options()) - (draws[axis] * size).floor() + (length / 2).floor();
    return (offset >= 0) & (offset < length);
  };
  return (inside(0, height).unsqueeze(2) & inside(1, width).unsqueeze(1)).unsqueeze(1);
}

}  // namespace temper::data
