#include <temper/nn/fused/unfused.h>

#include <ATen/ATen.h>

#include <set>

namespace temper::nn::fused {

bool is_unfused_elementwise(std::string_view name) {
  static const std::set<std::string_view> names{
      "aten::clamp",     "aten::elu",      "aten::gelu",       "aten::hardsigmoid",
      "aten::hardswish", "aten::hardtanh", "aten::leaky_relu", "aten::mish",
      "aten::relu6",     "aten::sigmoid",  "aten::softplus"};
  return names.contains(name);
}

Node repeated_call(const Call& call, int input) {
  const std::vector<c10::IValue> rest(call.arguments.begin() + 1, call.arguments.end());
  if (std::ranges::any_of(rest, &c10::IValue::isTensor))
    throw Unsupported("has a tensor among its options");
  Node node{{.op = Op::unfused, .input = input, .call = c10::str(call.name, at::ArrayRef(rest))}};
  node.unfused = [op = call.op, rest](const at::Tensor& maps, const at::Tensor& /*second*/) {
    auto stack = rest;
    stack.emplace(stack.begin(), op.schema().is_mutable() ? maps.clone() : maps);
    op.callBoxed(stack);
    return stack.back().toTensor();
  };
  return node;
}

Node bare_layer_norm(int input, double eps) {
  Node node{{.op = Op::unfused, .input = input, .call = c10::str("layer_norm ", c10::IValue(eps))}};
  node.unfused = [eps](const at::Tensor& maps, const at::Tensor& /*second*/) {
    return at::layer_norm(maps.permute({0, 2, 3, 1}), maps.size(1), {}, {}, eps)
        .permute({0, 3, 1, 2});
  };
  return node;
}

Node product_of(int first, int second) {
  Node node{{.op = Op::unfused, .input = first, .residual = second, .call = "mul"}};
  node.unfused = [](const at::Tensor& left, const at::Tensor& right) { return left * right; };
  return node;
}

}  // namespace temper::nn::fused
