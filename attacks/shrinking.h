#pragma once

#include <temper/kernels/noise.h>

namespace temper::attacks {

/// Input diversity: with some chance, an image is scaled down bilinearly and put at a random place
/// on a black ground. Each sample has its own draws.
class Shrinking {
 public:
  /// `draws` are the samples' indices, and `step` tells apart the draws within one run.
  Shrinking(const at::Tensor& images, double chance, double least_scale, kernels::RngKey rng,
            const at::Tensor& draws, const at::Tensor& step);

  at::Tensor of(const at::Tensor& images) const;
  /// Turns the gradient to the shrunken images into that to the images.
  at::Tensor gradient_before(const at::Tensor& gradient) const;

 private:
  /// Each sample's linear maps of its columns and of its rows.
  at::Tensor vertical_;
  at::Tensor horizontal_;
};

}  // namespace temper::attacks
