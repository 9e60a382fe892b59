#pragma once

#include <temper/nn/fused/graph.h>
#include <temper/nn/fused/trace.h>

namespace temper::nn::fused {

/// A model's operations, for any batch size.
struct Recording {
  std::shared_ptr<const Trace> trace;
  /// Rewritten, with the weights as they were at the time.
  Graph graph;
};

/// Records `model`, which is in eval mode, on images like these. Throws Unsupported if the fast
/// path cannot repeat what the model does, or would gain nothing.
/// An `earlier` trace of the model may save a second pass.
Recording record(const Classifier& model, const at::Tensor& images, const Trace* earlier = nullptr);

/// The operations in a graph's regions, each once.
std::vector<std::string> unfused_operations(const Graph& graph);

}  // namespace temper::nn::fused
