#pragma once

#include <temper/nn/classifier.h>
#include <temper/nn/normaliser.h>

/// What is found out about an export or TorchScript by running it on a few made-up `images`.
namespace temper::io {

/// A trace may hold its batch size as a constant. Such a model comes back in eval mode, and split
/// up or padded to take any; another comes back as it is.
nn::Classifier for_any_batch_size(const nn::Classifier& script, const at::Tensor& images);

/// Whether the model begins with the `stated` normalisation, which must then not be applied again.
/// Refuses one that begins with another.
bool does_normalisation(const nn::Classifier& model, const at::Tensor& images,
                        const nn::Normalisation& stated, const std::string& what,
                        const std::string& way_out);

/// Refuses a model that cannot be validated, and says where it trains otherwise than in PyTorch.
void check_modes(const nn::Classifier& model, const at::Tensor& images, const std::string& file);

}  // namespace temper::io
