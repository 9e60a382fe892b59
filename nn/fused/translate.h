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
  /// Whether the call acts on maps that were permuted to N×H×W×C. Here they are permuted back.
  bool channels_last = false;
  /// Zeros that a convolution's input was padded with.
  kernels::Pair pad_before{};
  kernels::Pair pad_after{};
};

bool has_translation(const std::string& name);

/// Appends the nodes that do what `call` did, and returns the one that holds its result.
/// Throws Unsupported if the arguments do not allow that.
int translate(const Call& call, Graph& graph);
/// Appends the nodes that do a `cat` of `parts`, and returns the one that holds the result. Throws
/// Unsupported if the arguments do not allow that.
int concatenate(const Call& call, const std::vector<int>& parts, Graph& graph);

/// A matrix's rows count as images of one pixel.
kernels::Extent extent_of(const at::Tensor& tensor);

}  // namespace temper::nn::fused
