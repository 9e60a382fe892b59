#include <temper/kernels/batch_norm.h>
#include <temper/kernels/verification.h>
#include <temper/nn/fused/translate.h>

#include <ATen/ATen.h>

#include <map>
#include <set>

namespace temper::nn::fused {
namespace {

using kernels::Activation;
using kernels::Pair;

void require(bool holds, const char* otherwise) {
  if (!holds) throw Unsupported(otherwise);
}

class Translator {
 public:
  Translator(const Call& call, Graph& graph) : call_(call), graph_(graph) {}

  int conv2d() { return convolve(argument(6).toInt()); }

  int convolution() {
    require(!argument(6).toBool(), "is transposed");
    return convolve(argument(8).toInt());
  }

  int linear() {
    require(constant(1).dim() == 2, "has no matrix");
    if (!call_.channels_last) return multiply_by_matrix(0, constant(1), constant(2));
    const auto pixelwise = constant(1).unsqueeze(2).unsqueeze(3);
    return affine(append({{.op = Op::convolution, .input = node(0)}, pixelwise}), {}, constant(2));
  }

  int addmm() {
    require(argument(3).toScalar().equal(1) && argument(4).toScalar().equal(1), "is scaled");
    return multiply_by_matrix(1, constant(2).t(), constant(0));
  }

  int batch_norm() {
    if (argument(5).isBool() && argument(5).toBool()) {
      const auto ones = at::ones({call_.result.size(1)}, call_.result.options());
      const Node statistics{
          {.op = Op::statistics, .input = unflattened(0), .eps = argument(7).toDouble()}};
      return affine(append(statistics), constant(1).defined() ? constant(1) : ones,
                    constant(2).defined() ? constant(2) : ones - 1);
    }
    const kernels::BatchNormState state{constant(1), constant(2), constant(3), constant(4),
                                        argument(argument(5).isBool() ? 7 : 6).toDouble()};
    if (kernels::uses_gpu_kernels(call_.result.device()) && state.is_complete()) {
      const auto [scale, shift] = kernels::fold_batch_norm(state);
      return affine(unflattened(0), scale, shift);
    }
    auto scale = (constant(4) + state.eps).rsqrt();
    if (constant(1).defined()) scale = scale * constant(1);
    auto shift = -constant(3) * scale;
    if (constant(2).defined()) shift = shift + constant(2);
    return affine(unflattened(0), scale, shift);
  }

  int layer_norm() {
    require(
        argument(1).toIntVector().size() == 1 && (call_.channels_last || call_.result.dim() == 2),
        "is not over the channels");
    const Node bare{{.op = Op::layer_norm, .input = unflattened(0), .eps = argument(4).toDouble()}};
    return affine(append(bare), constant(2), constant(3));
  }

  /// Translates each channel's L2 norm, with which global response normalisation begins.
  int lengths() {
    const auto& input = argument(0).toTensor();
    require(argument(1).isScalar() && argument(1).toScalar().toDouble() == 2, "is not L2");
    require(input.dim() == 4 && call_.result.sizes().equals({input.size(0), input.size(1), 1, 1}),
            "is not over whole maps");
    return append({{.op = Op::lengths, .input = node(0)}});
  }

  int addcmul() {
    const size_t images = call_.nodes[1] != kNoNode ? 1 : 2;
    require(argument(3).toScalar().equal(1), "is scaled");
    return affine(unflattened(images), by_channel(3 - images), by_channel(0));
  }

  int add() { return sum(1); }
  int sub() { return sum(-1); }

  /// Translates a gate, as in squeeze-and-excitation or in global response normalisation.
  int gate() {
    const size_t maps = extent(node(0)) == extent_of(call_.result) ? 0 : 1;
    require(extent(node(1 - maps)) == kernels::Extent{call_.result.size(1), 1, 1},
            "is not by channel");
    return append(
        {{.op = Op::gate, .input = unflattened(maps), .residual = unflattened(1 - maps)}});
  }

  int mul() {
    if (call_.nodes[0] != kNoNode && call_.nodes[1] != kNoNode) return gate();
    const size_t images = call_.nodes[0] != kNoNode ? 0 : 1;
    return affine(unflattened(images), by_channel(1 - images), {});
  }

  int div() {
    require(call_.arguments.size() == 2, "rounds");
    return affine(unflattened(0), by_channel(1).reciprocal(), {});
  }

  int relu() {
    return append({{.op = Op::pointwise, .input = node(0), .activation = Activation::relu}});
  }
  int silu() {
    return append({{.op = Op::pointwise, .input = node(0), .activation = Activation::silu}});
  }

  int gelu() {
    require(
        argument(1).toStringRef() == "none" && !kernels::uses_gpu_kernels(call_.result.device()),
        "has no layer");
    return append({{.op = Op::pointwise, .input = node(0), .activation = Activation::gelu}});
  }

  int max_pool() {
    Node pool = window(Op::max_pool);
    pool.shape.dilation = pair(4);
    pool.ceil_mode = argument(5).toBool();
    return append(pool);
  }

  int average_pool() {
    require(!argument(4).toBool() && argument(5).toBool() && argument(6).isNone(),
            "has an uneven divisor");
    return append(window(Op::average_pool));
  }

  /// `mean` and `adaptive_avg_pool2d`.
  int global_average() {
    const auto& input = argument(0).toTensor();
    require(input.dim() == 4 && call_.result.dim() >= 2, "is not over whole maps");
    if (call_.name == "aten::mean") {
      require(argument(1).isIntList(), "is not over whole maps");
      auto axes = argument(1).toIntVector();
      for (auto& axis : axes) axis = (axis + 4) % 4;
      require(axes == std::vector<int64_t>{2, 3} || axes == std::vector<int64_t>{3, 2},
              "is not over whole maps");
    }
    require(call_.result.numel() == input.size(0) * input.size(1), "is not over whole maps");
    const Pair whole{input.size(2), input.size(3)};
    return append(
        {{.op = Op::average_pool, .input = node(0), .shape = {.kernel = whole, .stride = whole}}});
  }

  int dropout() {
    require(!argument(2).toBool(), "is random");
    return same_values();
  }

  /// A copy, another layout, or a flattening, which the linear layer after it undoes.
  int same_values() {
    const auto& input = argument(0).toTensor();
    const auto& result = call_.result;
    require(result.dim() >= 2 && result.size(0) == input.size(0) && result.numel() == input.numel(),
            "mixes samples");
    require(result.dim() == 2 || (result.dim() == 4 && extent_of(result) == extent(node(0))),
            "reshapes the maps");
    return node(0);
  }

 private:
  const c10::IValue& argument(size_t index) const { return call_.arguments[index]; }
  const kernels::Extent& extent(int node) const { return graph_[node].shape.output; }

  int node(size_t index) const {
    require(call_.nodes[index] != kNoNode, "takes the images in an unexpected place");
    return call_.nodes[index];
  }

  int unflattened(size_t index) const {
    require(extent_of(argument(index).toTensor()) == extent(node(index)), "acts on flattened maps");
    return node(index);
  }

  at::Tensor constant(size_t index) const {
    require(call_.nodes[index] == kNoNode, "has an operand that depends on the images");
    return argument(index).isTensor() ? argument(index).toTensor() : at::Tensor();
  }

  Pair pair(size_t index) const {
    const auto values = argument(index).toIntVector();
    return {values.front(), values.back()};
  }

  /// A scalar, or a tensor that varies only by channel, as one value for each channel.
  at::Tensor by_channel(size_t index) const {
    const auto& result = call_.result;
    const auto values = constant(index);
    if (!values.defined())
      return at::full({result.size(1)}, argument(index).toScalar(), result.options());
    const int64_t channel_axis = values.dim() - (call_.channels_last ? 1 : result.dim() - 1);
    require(
        values.numel() == 1 || (channel_axis >= 0 && values.size(channel_axis) == values.numel()),
        "has an operand that varies within a channel");
    return values.to(result.options()).reshape({-1}).expand({result.size(1)});
  }

  int append(Node added) {
    added.shape.input = extent(added.input);
    added.shape.output = added.op == Op::pointwise ? added.shape.input : extent_of(call_.result);
    const auto [channels, height, width] = added.shape.output;
    require(channels * height * width == call_.result[0].numel(), "broadcasts its input");
    graph_.push_back(std::move(added));
    return static_cast<int>(graph_.size()) - 1;
  }

  int affine(int input, const at::Tensor& scale, const at::Tensor& shift) {
    if (!scale.defined() && !shift.defined()) return input;
    return append({{.op = Op::pointwise, .input = input}, {}, scale, shift});
  }

  int convolve(int64_t groups) {
    const auto weight = constant(1);
    require(weight.dim() == 4 && call_.result.dim() == 4, "is not two-dimensional");
    kernels::ConvolutionShape shape{.kernel = {weight.size(2), weight.size(3)},
                                    .stride = pair(3),
                                    .dilation = pair(5),
                                    .groups = groups};
    if (!argument(4).isString()) {
      shape.pad_before = shape.pad_after = pair(4);
    } else if (argument(4).toStringRef() == "same") {
      for (const size_t axis : {0, 1}) {
        const int64_t reach = shape.dilation[axis] * (shape.kernel[axis] - 1);
        shape.pad_before[axis] = reach / 2;
        shape.pad_after[axis] = reach - reach / 2;
      }
    }
    for (const size_t axis : {0, 1}) {
      shape.pad_before[axis] += call_.pad_before[axis];
      shape.pad_after[axis] += call_.pad_after[axis];
    }
    const int product = append({{.op = Op::convolution, .input = node(0), .shape = shape}, weight});
    return affine(product, {}, constant(2));
  }

  int multiply_by_matrix(size_t input, const at::Tensor& weight, const at::Tensor& bias) {
    require(call_.result.dim() == 2 && argument(input).toTensor().dim() == 2, "is not on a matrix");
    require(!bias.defined() || bias.sizes().equals({weight.size(0)}), "has an unusual bias");
    return affine(append({{.op = Op::linear, .input = node(input)}, weight}), {}, bias);
  }

  int sum(double sign) {
    require(call_.arguments.size() == 3, "writes to another tensor");
    const double factor = sign * argument(2).toScalar().toDouble();
    if (call_.nodes[1] == kNoNode) return affine(unflattened(0), {}, by_channel(1) * factor);
    require(factor == 1, "scales a branch");
    if (call_.nodes[0] == kNoNode) return affine(unflattened(1), {}, by_channel(0));
    require(extent(node(0)) == extent(node(1)) &&
                argument(0).toTensor().sizes() == argument(1).toTensor().sizes(),
            "broadcasts its input");
    // The later branch goes first, since only its layers can be fused with the sum.
    return append({{.op = Op::pointwise,
                    .input = std::max(node(0), node(1)),
                    .residual = std::min(node(0), node(1))}});
  }

  Node window(Op op) const {
    const Pair stride = argument(2).toIntVector().empty() ? pair(1) : pair(2);
    return {
        {.op = op,
         .input = node(0),
         .shape = {
             .kernel = pair(1), .stride = stride, .pad_before = pair(3), .pad_after = pair(3)}}};
  }

  const Call& call_;
  Graph& graph_;
};

const auto& rules() {
  static const std::map<std::string_view, int (Translator::*)()> all{
      {"aten::conv2d", &Translator::conv2d},
      {"aten::convolution", &Translator::convolution},
      {"aten::_convolution", &Translator::convolution},
      {"aten::linear", &Translator::linear},
      {"aten::addmm", &Translator::addmm},
      {"aten::batch_norm", &Translator::batch_norm},
      {"aten::_native_batch_norm_legit_no_training", &Translator::batch_norm},
      {"aten::layer_norm", &Translator::layer_norm},
      {"aten::linalg_vector_norm", &Translator::lengths},
      {"aten::norm", &Translator::lengths},
      {"aten::addcmul", &Translator::addcmul},
      {"aten::gelu", &Translator::gelu},
      {"aten::add", &Translator::add},
      {"aten::sub", &Translator::sub},
      {"aten::mul", &Translator::mul},
      {"aten::div", &Translator::div},
      {"aten::relu", &Translator::relu},
      {"aten::silu", &Translator::silu},
      {"aten::max_pool2d", &Translator::max_pool},
      {"aten::max_pool2d_with_indices", &Translator::max_pool},
      {"aten::avg_pool2d", &Translator::average_pool},
      {"aten::adaptive_avg_pool2d", &Translator::global_average},
      {"aten::mean", &Translator::global_average},
      {"aten::dropout", &Translator::dropout},
      {"aten::feature_dropout", &Translator::dropout},
      {"aten::clone", &Translator::same_values},
      {"aten::contiguous", &Translator::same_values},
      {"aten::flatten", &Translator::same_values},
      {"aten::reshape", &Translator::same_values},
      {"aten::view", &Translator::same_values},
  };
  return all;
}

}  // namespace

kernels::Extent extent_of(const at::Tensor& tensor) {
  if (tensor.dim() == 2) return {tensor.size(1), 1, 1};
  require(tensor.dim() == 4, "has neither two nor four dimensions");
  return {tensor.size(1), tensor.size(2), tensor.size(3)};
}

bool has_translation(const std::string& name) { return rules().contains(name); }

int translate(const Call& call, Graph& graph) {
  static const std::set<std::string_view> in_any_order{
      "aten::add",        "aten::addcmul",    "aten::clone",
      "aten::contiguous", "aten::div",        "aten::dropout",
      "aten::gelu",       "aten::layer_norm", "aten::linalg_vector_norm",
      "aten::linear",     "aten::mul",        "aten::norm",
      "aten::relu",       "aten::silu",       "aten::sub"};
  require(!call.channels_last || in_any_order.contains(call.name), "acts on permuted maps");
  Translator translator(call, graph);
  return (translator.*rules().at(call.name))();
}

int concatenate(const Call& call, const std::vector<int>& parts, Graph& graph) {
  require(call.result.dim() == 4 && !call.channels_last && (call.arguments[1].toInt() + 4) % 4 == 1,
          "is not along the channels");
  int whole = parts.front();
  for (size_t i = 1; i < parts.size(); ++i) {
    Form joined{.op = Op::concatenation, .input = whole, .residual = parts[i]};
    joined.shape.output = joined.shape.input = graph[whole].shape.output;
    joined.shape.output[0] += graph[parts[i]].shape.output[0];
    // DenseNet joins the same maps again and again, each time with one more.
    whole = static_cast<int>(
        std::ranges::find_if(graph, [&](const Form& each) { return each == joined; }) -
        graph.begin());
    if (whole == std::ssize(graph)) graph.push_back({joined});
  }
  return whole;
}

}  // namespace temper::nn::fused
