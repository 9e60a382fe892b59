#pragma once

#include <temper/nn/classifier.h>

namespace temper::nn::fused {

/// Compares `fast` with the plain module in full precision, on a few images, and returns how they
/// disagree; empty if they do not. `fast` gets `batch` copies of them, because its algorithms
/// depend on that size, and each copy is judged by itself.
///
/// In 16 bits a model's own conditioning decides what is right, so `fast` may be twice as far off
/// as the plain module is under this thread's autocast, or in the `own_type` that it computes in by
/// itself.
std::string find_disagreement(const Classifier& model, const Classifier::Forward& fast,
                              const at::Tensor& images, int64_t batch,
                              std::optional<at::ScalarType> own_type = {});

/// Whether anything that is computed from the images outlives a pass, as when a hook keeps it. The
/// fast path would leave that stale.
bool keeps_activations(const Classifier& model, const at::Tensor& images);

/// How the plain module's logits for the first images change when they are asked for again, or
/// together with all `images`; empty if they do not. A trace of two samples cannot show that.
std::string find_unsteadiness(const Classifier& model, const at::Tensor& images);

/// Does the check of `find_disagreement` for a 16-bit training pass of `model` on a GPU. It
/// compares the logits, and the gradients to the input and to each weight, and changes nothing in
/// the model.
std::string find_disagreement_in_training(const Classifier& model, const at::Tensor& images);

/// Whether an image's logits change with the image after it.
bool mixes_samples(const Classifier::Forward& model, const at::Tensor& images);

}  // namespace temper::nn::fused
