#pragma once

#include <temper/nn/classifier.h>

namespace temper::nn {

/// What a model really does in one mode. A traced or exported one may ignore its flags.
struct Behaviour {
  bool is_random;
  bool moves_statistics;
};

/// Each row's distance from the matching one of `others`, relative to that one's length.
at::Tensor drift(const at::Tensor& logits, const at::Tensor& others);

/// Seen in two passes over `images`, which leave the model as it was.
Behaviour behaviour_of(const Classifier& model, const at::Tensor& images, bool training);

}  // namespace temper::nn
