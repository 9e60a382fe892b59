#pragma once

#include <temper/nn/batch.h>

/// Augmentations that hide or mix in a part of each image. They draw from the batch's key.
namespace temper::data {

/// Cutout (DeVries and Taylor, 2017): a black square of this side, centred anywhere in the image.
nn::Batch cut_out(nn::Batch batch, int64_t side);

/// CutMix (Yun et al., 2019): with this probability, a box of uniformly drawn area comes from the
/// sample's partner. The other samples get Mixup (Zhang et al., 2018), unless `alpha` is 0: the
/// partner's share of every pixel is drawn from Beta(α, α). Labels are mixed as the images are.
nn::Batch mix(nn::Batch batch, const nn::Batch& partners, double probability, double alpha,
              int64_t classes);

}  // namespace temper::data
