#pragma once

#include <temper/nn/fused/graph.h>

#include <ATen/core/ivalue.h>

namespace temper::nn::fused {

/// One ATen operation that has run on something computed from the images.
struct Call {
  std::string name;
  std::vector<c10::IValue> arguments;
  /// For each argument, the node that it comes from, or kNoNode for a constant.
  std::vector<int> nodes;
  at::Tensor result;
};

/// Appends the nodes that do what `call` did, and returns the one that holds its result.
/// Throws Unsupported, with the rest of a sentence that begins with the operation's name.
int translate(const Call& call, Graph& graph);

/// A matrix's rows count as images of one pixel.
kernels::Extent extent_of(const at::Tensor& tensor);

}  // namespace temper::nn::fused
