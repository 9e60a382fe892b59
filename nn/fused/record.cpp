#include <temper/core/text.h>
#include <temper/nn/fused/partition.h>
#include <temper/nn/fused/record.h>
#include <temper/nn/fused/region.h>
#include <temper/nn/fused/rewrite.h>
#include <temper/nn/guard.h>

#include <ATen/ATen.h>

namespace temper::nn::fused {

namespace {

/// The type of the first convolution or linear layer, if that has 16 bits and the images have 32.
std::optional<at::ScalarType> own_type_of(const Trace& trace) {
  const auto product = std::ranges::find_if(trace.steps, [](const Trace::Step& step) {
    return step.name().starts_with("aten::conv") || step.name() == "aten::linear";
  });
  if (product == trace.steps.end() || trace.values[0].tensor.scalar_type() != at::kFloat) return {};
  const auto& result = trace.values[product->results[0]].tensor;
  return result.element_size() == 2 ? std::optional(result.scalar_type()) : std::nullopt;
}

}  // namespace

Recording record(const Classifier& model, const at::Tensor& images, const Trace* earlier) {
  if (images.dim() != 4 && images.dim() != 2) throw Unsupported("the input is not N×C×H×W");
  // Two samples cost little, and tell the batch dimension from a broadcast one.
  const auto one = images.detach().narrow(0, 0, 1);
  const auto trace = std::make_shared<Trace>(trace_of(model, at::cat({one, one})));
  if (const auto type = own_type_of(*trace)) *trace = trace_of(model, at::cat({one, one}), type);
  auto graph = rewrite(partition(trace));
  if (std::ranges::count(graph, Op::region, &Node::op) == 0) return {trace, std::move(graph)};

  const auto names = unfused_operations(graph);
  if (BnStateGuard::uses_batch_statistics() && join(names).find("batch_norm") != std::string::npos)
    throw Unsupported("a BatchNorm that is not fused uses the batch's statistics");
  if (std::ranges::none_of(graph, [](const Node& node) { return node.weight.defined(); })) {
    throw Unsupported((names.empty() ? "the output" : names[0]) +
                      " is not fused, nor is any layer with weights");
  }
  graph.clear();  // it has copies of weights
  const auto sizes = [](const Trace::Value& value) {
    return value.constant ? at::IntArrayRef() : value.tensor.sizes();
  };
  if (earlier && earlier->is_generalised && earlier->signature == trace->signature &&
      std::ranges::equal(earlier->values, trace->values, {}, sizes, sizes)) {
    generalise_like(*trace, *earlier);
  } else {
    // A region's arguments may hold the batch size. Other images also show up a constant that is
    // none.
    const auto other = 0.5 * one.flip(-1) + 0.25;
    generalise(*trace, trace_of(model, at::cat({other, other, other}), trace->own_type));
  }
  trace->is_generalised = true;
  return {trace, rewrite(partition(trace))};
}

std::vector<std::string> unfused_operations(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph) {
    if (!node.region) continue;
    for (const auto& name : node.region->operations()) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

}  // namespace temper::nn::fused
