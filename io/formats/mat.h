#pragma once

#include <temper/io/formats/safetensors.h>

namespace temper::io {

/// The arrays of real numbers in a little-endian MATLAB file of version 5 to 7, by name, with
/// MATLAB's order of axes. `where` names the file in messages.
Tensors parse_mat(std::string_view bytes, const std::string& where);

}  // namespace temper::io
