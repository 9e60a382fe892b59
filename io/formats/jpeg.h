#pragma once

#include <temper/io/formats/picture.h>

namespace temper::io {

/// Refuses one that is cut short.
bool is_jpeg(std::string_view bytes, const std::string& where);

Picture decode_jpeg(std::string_view bytes, const std::string& where, const NeededPart& needed);

}  // namespace temper::io
