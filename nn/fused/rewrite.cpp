#include <temper/nn/fused/rewrite.h>

#include <ATen/ATen.h>

namespace temper::nn::fused {
namespace {

at::Tensor times(const at::Tensor& a, const at::Tensor& b) {
  return a.defined() && b.defined() ? a * b : (a.defined() ? a : b);
}

at::Tensor plus(const at::Tensor& a, const at::Tensor& b) {
  return a.defined() && b.defined() ? a + b : (a.defined() ? a : b);
}

/// How often each node is read on the way to the logits.
std::vector<int> count_readers(const Graph& graph) {
  std::vector<int> readers(graph.size());
  readers.back() = 1;
  for (size_t i = graph.size() - 1; i > 0; --i) {
    if (readers[i] == 0) continue;
    ++readers[graph[i].input];
    if (graph[i].residual != kNoNode) ++readers[graph[i].residual];
  }
  return readers;
}

/// Lets `node` do the work of `before`, its input, if that is pointwise and one pass can do both.
void absorb(Node& node, const Node& before) {
  if (before.op != Op::pointwise || before.activation != kernels::Activation::none) return;
  if (before.residual != kNoNode && (node.residual != kNoNode || node.scale.defined())) return;
  if (before.shift.defined()) node.shift = plus(times(before.shift, node.scale), node.shift);
  node.scale = times(before.scale, node.scale);
  node.input = before.input;
  if (before.residual != kNoNode) node.residual = before.residual;
}

Graph without_unread(const Graph& graph) {
  const auto readers = count_readers(graph);
  Graph kept;
  std::vector<int> moved(graph.size(), kNoNode);
  for (size_t i = 0; i < graph.size(); ++i) {
    if (readers[i] == 0) continue;
    moved[i] = static_cast<int>(kept.size());
    Node& node = kept.emplace_back(graph[i]);
    if (node.input != kNoNode) node.input = moved[node.input];
    if (node.residual != kNoNode) node.residual = moved[node.residual];
  }
  return kept;
}

}  // namespace

Graph rewrite(const Graph& recorded) {
  const at::NoGradGuard constants_only;
  Graph graph = without_unread(recorded);
  // An absorbed node hands its one reader on to its input, so the counts stay right.
  const auto readers = count_readers(graph);
  for (Node& node : graph) {
    if (node.op != Op::pointwise || readers[node.input] > 1) continue;
    absorb(node, graph[node.input]);
    Node& before = graph[node.input];
    if ((before.op == Op::convolution || before.op == Op::linear) && readers[node.input] == 1) {
      before.scale = times(before.scale, std::exchange(node.scale, {}));
    }
  }
  return without_unread(graph);
}

}  // namespace temper::nn::fused
