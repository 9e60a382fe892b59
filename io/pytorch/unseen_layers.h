#pragma once

#include <temper/nn/classifier.h>

/// What a state dict's keys do not show. BatchNorm's running statistics often do, since they fit
/// the maps of the right network alone.
namespace temper::io {

/// Refuses a checkpoint whose own name for its architecture is that of a variant with the keys of a
/// built-in one. `option` is the one that overrules it.
void check_stated_architecture(const std::string& stated, const std::string& file,
                               const std::string& option);

/// Whether the statistics clearly fit the first model's maps of these images, or clearly the
/// second's. Nothing if they leave that open.
std::optional<bool> fits_better(const nn::Classifier& first, const nn::Classifier& second,
                                const at::Tensor& images);

/// Refuses a model whose statistics clearly fit another activation than its own.
void check_activation(const nn::Classifier& model, const at::Tensor& images,
                      const std::string& file);

}  // namespace temper::io
