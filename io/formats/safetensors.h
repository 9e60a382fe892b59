#pragma once

#include <temper/io/file.h>

#include <ATen/core/Tensor.h>

#include <map>

namespace temper::io {

using Tensors = std::map<std::string, at::Tensor>;

struct Safetensors {
  Tensors tensors = {};
  std::map<std::string, std::string> metadata = {};
};

/// Tensors come back on the CPU.
Safetensors read_safetensors(const Path& path);
/// `path` is where the bytes came from, for messages.
Safetensors parse_safetensors(std::string_view bytes, const Path& path);

/// Atomically. The same content gives the same bytes.
void write_safetensors(const Path& path, const Safetensors& content);
std::string safetensors_bytes(const Safetensors& content);

/// Adds a CRC of all else to the metadata.
Safetensors sealed(Safetensors content);
/// Whether `content` has the CRC that `sealed` adds, and does not match it.
bool seal_is_broken(const Safetensors& content);

}  // namespace temper::io
