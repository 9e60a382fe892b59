#pragma once

#include <temper/io/file.h>
#include <temper/io/formats/picture.h>

#include <ATen/core/Tensor.h>

namespace temper::io {

/// Whether this build can read and write image files other than JPEG.
bool reads_images();

/// An image file's pixels as bytes, C×H×W: one channel if it is grey, and otherwise red, green and
/// blue. `is_dim` is told whether it has more than 8 bits, and reaches no quarter of their range.
/// Unless `as_pillow`, CMYK has OpenCV's colours, which are a few levels off.
at::Tensor decode_image(std::string bytes, const std::string& where, bool as_pillow = true,
                        bool* is_dim = nullptr);

inline at::Tensor read_image(const Path& path) { return decode_image(read_file(path), path); }

/// The PNG file of such an image.
std::string encode_png(const at::Tensor& pixels);

}  // namespace temper::io
