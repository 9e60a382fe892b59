#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

namespace temper::io {

using PartTaker = std::function<void(std::string_view)>;

/// The SHA-256 of the parts one after another, in hexadecimal, as sha256sum prints it.
std::string sha256(std::initializer_list<std::string_view> parts);

/// The SHA-256, in hexadecimal, of the parts that `produce` hands to its argument one by one.
std::string sha256_of(const std::function<void(const PartTaker&)>& produce);

/// MD5 is only for comparing with published checksums.
std::string md5(std::string_view bytes);

std::string base64(std::string_view bytes);

}  // namespace temper::io
