#pragma once

#include <temper/io/formats/safetensors.h>

namespace temper::io {

/// State dicts by where they lie in a file, as in "best" or "state.ema"; "" is the file itself.
using WeightSets = std::map<std::string, Tensors>;

/// Every state dict in a file that `torch.save` wrote, as a zip or in the legacy format. Nothing
/// that the file names is ever run. Tensors come back on the CPU, whatever their device was.
/// `architecture` gets the name that the file has under "arch", if it has one.
WeightSets parse_checkpoint(std::string_view bytes, const Path& path,
                            std::string* architecture = nullptr);

/// Every tensor in such a file, by where it lies, as in "test.images" or a tuple's "0".
Tensors parse_tensors(std::string_view bytes, const Path& path);

}  // namespace temper::io
