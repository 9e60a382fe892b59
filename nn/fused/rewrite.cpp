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
    for (const int read : graph[i].operands()) ++readers[read];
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
    for (int& read : node.more) read = moved[read];
  }
  return kept;
}

Graph with_pointwise_fused(Graph graph) {
  // An absorbed node hands its one reader on to its input, so the counts stay right.
  const auto readers = count_readers(graph);
  for (Node& node : graph) {
    if (node.op != Op::pointwise || readers[node.input] > 1) continue;
    absorb(node, graph[node.input]);
    Node& before = graph[node.input];
    if (readers[node.input] > 1) continue;
    if (before.op == Op::convolution || before.op == Op::linear)
      before.scale = times(before.scale, std::exchange(node.scale, {}));
    // Global response normalisation adds its input to the gated one.
    if (before.op == Op::gate && before.input == node.residual && node.scale.defined()) {
      before.scale = std::exchange(node.scale, {});
      before.shift = at::ones_like(before.scale);
      node.residual = kNoNode;
    }
  }
  return without_unread(graph);
}

/// Folds the affine map after a normalisation into the 1×1 convolution that reads it.
Graph with_affine_maps_folded(Graph graph) {
  const auto readers = count_readers(graph);
  for (size_t i = 1; i + 1 < graph.size(); ++i) {
    auto [before, node, after] = std::tie(graph[graph[i].input], graph[i], graph[i + 1]);
    const bool is_matrix =
        node.op == Op::convolution &&
        node.shape == kernels::ConvolutionShape{node.shape.input, node.shape.output};
    if (!is_matrix || before.op != Op::pointwise ||
        before.activation != kernels::Activation::none || before.residual != kNoNode ||
        readers[node.input] > 1 || readers[i] > 1 ||
        (graph[before.input].op != Op::layer_norm && graph[before.input].op != Op::gate) ||
        after.op != Op::pointwise || std::cmp_not_equal(after.input, i))
      continue;
    // On a CPU, that pass over few channels costs less than a copy of the weights.
    if (graph[before.input].op == Op::layer_norm && node.weight.is_cpu()) continue;
    if (before.shift.defined()) {
      const auto moved = times(node.weight.flatten(1).mv(before.shift), node.scale);
      after.shift = plus(times(moved, after.scale), after.shift);
    }
    if (before.scale.defined()) node.weight = node.weight * before.scale.view({1, -1, 1, 1});
    node.input = before.input;
  }
  return without_unread(graph);
}

}  // namespace

Graph rewrite(const Graph& recorded) {
  const at::NoGradGuard constants_only;
  const c10::impl::ExcludeDispatchKeyGuard exact(c10::autocast_dispatch_keyset);
  return with_affine_maps_folded(with_pointwise_fused(without_unread(recorded)));
}

}  // namespace temper::nn::fused
