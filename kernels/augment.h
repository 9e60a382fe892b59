#pragma once

#include <temper/kernels/noise.h>

namespace temper::kernels {

struct CropAndFlip {
  /// The largest shift in pixels, as if cropped from an image padded by this much.
  int64_t shift = 0;
  bool reflect = false;
  bool flip = false;
};

/// `pixels` as floats in [0, 1], each image shifted and mirrored as `rng` decides for its entry in
/// `samples`. They are N×C×H×W bytes, or float32 on the CPU.
at::Tensor crop_and_flip(const at::Tensor& pixels, const at::Tensor& samples,
                         const CropAndFlip& rule, RngKey rng);

}  // namespace temper::kernels
