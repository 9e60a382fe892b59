#pragma once

#include <temper/kernels/verification.h>
#include <temper/nn/fused/graph.h>
#include <temper/nn/fused/trace.h>

namespace temper::nn::fused {

/// How the model sees a node's maps: as N×C×H×W, flattened to a matrix, or with the channels last,
/// as N×H×W×C or as tokens N×H×C.
enum class Layout : uint8_t { maps, rows, channels_last };

/// `tensor` as N×C×H×W, of which a matrix's rows are images of one pixel.
at::Tensor as_maps(const at::Tensor& tensor, Layout layout);

/// Steps of a trace that no back end has a layer for, from some nodes' maps to one node's.
class Region {
 public:
  /// A value of the trace that is also a node.
  struct Port {
    int value;
    Layout layout;
  };

  /// `steps` are in the trace's order.
  Region(std::shared_ptr<const Trace> trace, std::vector<size_t> steps, std::vector<Port> inputs,
         Port output);

  /// Equal for regions that do the same, given their constants.
  std::string signature() const;
  std::vector<std::string> operations() const;
  /// The region's constants, with the values that the model holds at the time of the call.
  kernels::TensorVector constants() const;

  /// Under autograd, if that is on.
  at::Tensor run(const kernels::TensorVector& maps, const kernels::TensorVector& constants,
                 kernels::LayerBackend& backend) const;

 private:
  std::shared_ptr<const Trace> trace_;
  std::vector<size_t> steps_;
  std::vector<Port> inputs_;
  Port output_;
  std::vector<int> constants_;
};

}  // namespace temper::nn::fused
