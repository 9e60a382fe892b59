#pragma once

#include <temper/io/file.h>

#include <cstdint>

namespace temper::io {

enum class ModelKind : uint8_t { safetensors, checkpoint, exported, script };

/// Told from the content, whatever the file is called. Anything else is refused as what it is.
ModelKind model_kind(std::string_view bytes, const Path& path);

}  // namespace temper::io
