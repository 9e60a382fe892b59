#pragma once

#include <temper/train/checkpoint.h>

/// A run's state as state.safetensors.
namespace temper::store {

/// With a checksum.
std::string state_bytes(train::Checkpoint state);

/// `path` is where the bytes came from, for messages.
train::Checkpoint parse_state(std::string_view bytes, const io::Path& path);

}  // namespace temper::store
