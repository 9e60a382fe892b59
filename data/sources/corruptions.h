#pragma once

#include <temper/data/dataset.h>
#include <temper/io/file.h>

/// CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich, 2019).
namespace temper::data {

/// The corruptions that RobustBench counts.
inline constexpr std::array kCorruptions{"gaussian_noise",
                                         "shot_noise",
                                         "impulse_noise",
                                         "defocus_blur",
                                         "glass_blur",
                                         "motion_blur",
                                         "zoom_blur",
                                         "snow",
                                         "frost",
                                         "fog",
                                         "brightness",
                                         "contrast",
                                         "elastic_transform",
                                         "pixelate",
                                         "jpeg_compression"};
inline constexpr int64_t kSeverities = 5;

/// The name in such a dataset's provenance.
inline constexpr const char* kCorruptionsName = "corruptions";

/// The first `limit` images of each corruption and severity, in that order. The files are mapped.
Dataset open_corruptions(const io::Path& folder, std::optional<int64_t> limit);

}  // namespace temper::data
