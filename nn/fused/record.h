#pragma once

#include <temper/nn/classifier.h>
#include <temper/nn/fused/graph.h>

namespace temper::nn::fused {

/// The operations of one forward of `model`, which is in eval mode, on images like these.
/// Throws Unsupported at the first one that the graph cannot express.
Graph record(const Classifier& model, const at::Tensor& images);

}  // namespace temper::nn::fused
