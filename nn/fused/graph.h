#pragma once

#include <temper/kernels/layers.h>

#include <stdexcept>
#include <vector>

namespace temper::nn::fused {

/// Why a model cannot take the fast path.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Op : uint8_t {
  input,
  convolution,
  linear,
  pointwise,
  max_pool,
  average_pool,
  /// Joins the input's channels and then the residual's.
  concatenation,
  /// Normalises over the channels, without weight and bias.
  layer_norm,
  /// Each channel's L2 norm, as a map of one pixel.
  lengths,
  /// `input * (residual * scale + shift)`, where the residual has one pixel.
  gate,
  /// Passes its input on to one pointwise node, which then normalises it by the batch's means and
  /// variances.
  statistics,
  /// Any other operations, which run under plain autograd.
  region,
};

class Region;

constexpr int kNoNode = -1;

/// What a node does, apart from its weights. Graphs of equal forms can share buffers.
struct Form {
  Op op = Op::input;
  int input = kNoNode;
  /// The second operand, if there is one.
  int residual = kNoNode;
  kernels::Activation activation = kernels::Activation::none;
  /// Input and output extents for every node; the window for convolutions and pools.
  kernels::ConvolutionShape shape = {};
  bool ceil_mode = false;
  double eps = 0;
  /// A region's further operands, and a signature of all that the region does.
  std::vector<int> more = {};
  std::string signature = {};

  std::vector<int> operands() const {
    std::vector all{input, residual};
    all.insert(all.end(), more.begin(), more.end());
    std::erase(all, kNoNode);
    return all;
  }

  bool operator==(const Form&) const = default;
};

/// A convolution or linear node gives `weight(input) * scale`; a pointwise one gives
/// `activation(input * scale + shift + residual)`. Scale and shift are by channel, and optional.
struct Node : Form {
  at::Tensor weight = {};
  at::Tensor scale = {};
  at::Tensor shift = {};
  std::shared_ptr<const Region> region = {};
};

/// Nodes refer to earlier ones by position. The first is the images and the last the logits.
using Graph = std::vector<Node>;

}  // namespace temper::nn::fused
