#pragma once

#include <temper/data/dataset.h>
#include <temper/data/transforms/resample.h>

namespace temper::data {

/// The box that `crop` draws for this sample, in an image of this size.
Framing random_framing(const RandomCrop& crop, int64_t sample, int64_t height, int64_t width);

/// The dataset with each sample cropped as `crop` says. Image files are cropped from the whole
/// image, and not from what preprocessing leaves of it.
Dataset randomly_cropped(Dataset dataset, const RandomCrop& crop);

}  // namespace temper::data
