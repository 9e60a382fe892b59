#pragma once

#include <temper/nn/fused/graph.h>

#include <ATen/core/dispatch/Dispatcher.h>

namespace temper::nn::fused {

/// One ATen operation that has run on something computed from the images.
struct Call {
  c10::OperatorHandle op;
  std::string name;
  std::vector<c10::IValue> arguments;
  /// For each argument, the node that it comes from, or kNoNode for a constant.
  std::vector<int> nodes;
  at::Tensor result;
  /// Whether it acts on maps that were permuted to N×H×W×C. Here they are permuted back.
  bool channels_last = false;
};

/// Appends the nodes that do what `call` did, and returns the one that holds its result.
/// Throws Unsupported, with the rest of a sentence that begins with the operation's name.
int translate(const Call& call, Graph& graph);

/// A matrix's rows count as images of one pixel.
kernels::Extent extent_of(const at::Tensor& tensor);

}  // namespace temper::nn::fused
