#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/nn/classifier.h>

namespace temper::io {

struct Exported {
  /// The classifier takes batches of any size, whichever size it was exported for.
  nn::Classifier classifier;
  int64_t channels;
};

/// Reads an archive that `torch.export.save` wrote, for a model that takes one batch of images and
/// returns logits. It computes on the device and in the type of `options`. One that was exported in
/// train mode is refused unless it is `for_training`, and then starts in eval mode.
Exported parse_exported(std::string_view bytes, const Path& path, const at::TensorOptions& options,
                        bool for_training = false);

}  // namespace temper::io
