#pragma once

#include <temper/io/file.h>
#include <temper/io/formats/picture.h>

#include <ATen/core/Tensor.h>

namespace temper::io {

/// Whether this build can read and write image files other than JPEG.
bool reads_images();

/// An image file's pixels as bytes, C×H×W: one channel if it is grey, and otherwise red, green and
/// blue. An image of 16 bits is taken to use the lowest `bits` of them.
/// Unless `as_pillow`, CMYK has OpenCV's colours, which are a few levels off.
at::Tensor decode_image(std::string bytes, const std::string& where, bool as_pillow = true,
                        int64_t bits = 16);

/// The largest value in an image of 16 bits; nothing for any other.
std::optional<int64_t> brightest_of_16_bits(std::string bytes, const std::string& where);

/// Refuses a file that is empty or cut short, as far as that shows without decoding it.
void check_whole(std::string_view bytes, const std::string& where);

inline at::Tensor read_image(const Path& path) { return decode_image(read_file(path), path); }

/// The PNG file of such an image.
std::string encode_png(const at::Tensor& pixels);

}  // namespace temper::io
