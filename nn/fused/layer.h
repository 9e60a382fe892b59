#pragma once

#include <temper/kernels/verification.h>
#include <temper/nn/fused/graph.h>
#include <temper/nn/precision.h>

namespace temper::nn::fused {

/// What a node keeps for the backward pass: a mask or the like, and any operands.
struct Saved {
  at::Tensor kept;
  kernels::TensorVector operands;
};

/// One node of an engine, with its weights.
struct Layer {
  Form form;
  bool scaled = false;
  bool shifted = false;
  size_t last_reader = 0;
  /// Whether this pointwise node reads a `statistics` node, and so keeps its scale and shift in
  /// `weights`.
  bool normalises = false;
  std::unique_ptr<kernels::Convolution> convolution = {};
  std::unique_ptr<kernels::Pointwise> pointwise = {};
  /// The backward pass to a residual: through the activation, but not the scale.
  std::unique_ptr<kernels::Pointwise> unscaled = {};
  /// Sums the gradients from this node's readers.
  std::unique_ptr<kernels::Pointwise> adder = {};
  kernels::LayerBackend* backend = nullptr;
  std::shared_ptr<const Region> region = {};
  Precision region_precision = Precision::fp32;
  /// A linear node's matrix, a gate's scale and shift, or a region's constants.
  kernels::TensorVector weights = {};

  /// `stored` is the type of the maps. With `in_place`, the weights keep their addresses.
  void load(const Node& node, const at::TensorOptions& stored, bool in_place);

  /// Has a node that `normalises` do so by what its `statistics` node has saved.
  void use_statistics(const Saved& statistics) const;
  /// `saved` is null if no backward pass will follow.
  at::Tensor forward(const kernels::TensorVector& operands, Saved* saved) const;
  /// The gradient to each operand; undefined where none arrives. Do not call it for a pointwise
  /// node, nor for those below.
  kernels::TensorVector backward(const at::Tensor& gradient, const Saved& saved) const;
  /// For `layer_norm` and `lengths`: the gradient to the input, plus `others` if that is defined.
  at::Tensor backward_onto(const at::Tensor& others, const at::Tensor& gradient,
                           const Saved& saved) const;
};

inline std::vector<int64_t> batch_of(int64_t count, const kernels::Extent& extent) {
  return {count, extent[0], extent[1], extent[2]};
}

/// Channels-last maps as a matrix with one row for each sample, and back. Neither copies.
at::Tensor as_rows(const at::Tensor& maps);
at::Tensor from_rows(const at::Tensor& rows, const kernels::Extent& extent);

}  // namespace temper::nn::fused
