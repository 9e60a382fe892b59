#pragma once

#include <temper/nn/fused/graph.h>

namespace temper::nn::fused {

/// Merges runs of affine maps, residual adds and activations into single pointwise nodes, and folds
/// their scales into the convolution or linear layer before them. Never into one after them, whose
/// zero padding would change. Nodes that the logits do not need are dropped.
Graph rewrite(const Graph& recorded);

}  // namespace temper::nn::fused
