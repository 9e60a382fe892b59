#pragma once

#include <temper/io/formats/image.h>

/// The libraries behind image.h. Each refuses if this build lacks it.
namespace temper::io {

Picture decode_jpeg(std::string_view bytes, const std::string& where, const NeededPart& needed);

at::Tensor image_by_opencv(std::string bytes, const std::string& where, int64_t bits);
Picture picture_by_opencv(std::string bytes, const std::string& where, const NeededPart& needed,
                          int64_t bits);

}  // namespace temper::io
