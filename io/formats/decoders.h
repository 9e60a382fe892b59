#pragma once

#include <temper/io/formats/picture.h>

#include <ATen/core/Tensor.h>

/// The libraries behind image.h. Each refuses if this build lacks it.
namespace temper::io {

Picture decode_jpeg(std::string_view bytes, const std::string& where, const NeededPart& needed,
                    bool as_pillow = true);

/// These give H×W×C, with one channel or with red, green and blue. The values are bytes, unless
/// the image has 16 bits and they are to be `kept`, as int32.
at::Tensor decode_png(std::string_view bytes, const std::string& where, bool kept);
at::Tensor decode_tiff(std::string bytes, const std::string& where, bool kept);
/// PGM and PPM, whose 16 bits Leptonica misreads.
at::Tensor decode_netpbm(std::string bytes, const std::string& where, bool kept);
/// A BMP whose colours are bit fields, which Leptonica misreads too; nothing for any other file.
std::optional<at::Tensor> decode_masked_bmp(std::string_view bytes, const std::string& where);
/// Any other BMP, WebP, GIF and a few more, which are always bytes.
at::Tensor decode_other(std::string_view bytes, const std::string& where);

void check_pixel_count(int64_t height, int64_t width, const std::string& where);

}  // namespace temper::io
