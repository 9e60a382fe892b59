#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace temper::io {

/// Of the parts one after another, in hexadecimal, as sha256sum prints it.
std::string sha256(std::initializer_list<std::string_view> parts);

/// Only to compare with published checksums.
std::string md5(std::string_view bytes);

std::string base64(std::string_view bytes);

}  // namespace temper::io
