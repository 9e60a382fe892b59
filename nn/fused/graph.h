#pragma once

#include <temper/kernels/layers.h>

#include <functional>
#include <stdexcept>
#include <vector>

namespace temper::nn::fused {

/// Why a model cannot take the fast path.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An `unfused` node is an operation within each sample that runs under plain autograd.
enum class Op : uint8_t { input, convolution, linear, pointwise, max_pool, average_pool, unfused };

constexpr int kNoNode = -1;

/// What a node does, apart from its weights. Graphs of equal forms can share buffers.
struct Form {
  Op op = Op::input;
  int input = kNoNode;
  /// Pointwise, or the second operand of an unfused node.
  int residual = kNoNode;
  kernels::Activation activation = kernels::Activation::none;
  /// Input and output extents for every node; the window for convolutions and pools.
  kernels::ConvolutionShape shape = {};
  bool ceil_mode = false;
  /// Unfused only: its name and arguments.
  std::string call = {};

  bool operator==(const Form&) const = default;
};

/// A convolution or linear node gives `weight(input) * scale`; a pointwise one gives
/// `activation(input * scale + shift + residual)`. Scale and shift are by channel, and optional.
struct Node : Form {
  at::Tensor weight = {};
  at::Tensor scale = {};
  at::Tensor shift = {};
  std::function<at::Tensor(const at::Tensor& input, const at::Tensor& second)> unfused = {};
};

/// Nodes refer to earlier ones by position. The first is the images and the last the logits.
using Graph = std::vector<Node>;

}  // namespace temper::nn::fused
