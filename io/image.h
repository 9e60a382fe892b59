#pragma once

#include <temper/io/file.h>

#include <ATen/core/Tensor.h>

namespace temper::io {

/// Whether this build can read image files.
bool reads_images();

/// An image file as bytes, C×H×W: one channel if it is grey, and otherwise red, green and blue.
at::Tensor read_image(const Path& path);

}  // namespace temper::io
