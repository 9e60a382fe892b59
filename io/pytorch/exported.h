#pragma once

#include <temper/io/safetensors.h>
#include <temper/nn/classifier.h>

#include <set>

namespace temper::io {

struct Exported {
  /// It takes batches of any size, whichever it was exported for.
  nn::Classifier classifier;
  int64_t channels;
  /// Its parameters and buffers under their own keys.
  Tensors state;
  /// The keys of the parameters.
  std::set<std::string> trained = {};
};

/// Reads an archive that `torch.export.save` wrote, for a model that takes one batch of images and
/// returns logits. It computes on the device and in the type of `options`.
Exported parse_exported(std::string_view bytes, const Path& path, const at::TensorOptions& options);

}  // namespace temper::io
