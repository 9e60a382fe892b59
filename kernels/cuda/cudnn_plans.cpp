#include <temper/kernels/cuda/job.h>

#include <ATen/cudnn/Handle.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

namespace temper::kernels::cuda {
namespace {

namespace fe = cudnn_frontend;

/// A tensor's number in a graph.
enum Role : uint8_t { kMaps = 1, kOther, kBias, kScale, kShift, kAdded, kLocalGrad, kSum, kOutput };
using Operands = std::map<Role, at::Tensor>;

/// A job's operands by role. Without `fused`, they are only those of the convolution.
Operands operands_of(const Job& job, bool fused) {
  Operands operands{{kMaps, job.maps}, {kOutput, job.empty_result()}};
  operands[kOther] = job.pass == Pass::weight_gradient
                         ? job.layer_input
                         : job.weights->in(Weights::Layout::channels_last);
  if (!fused) return operands;
  const Epilogue& epilogue = job.epilogue;
  for (const auto& [role, tensor] : {std::pair{kBias, epilogue.bias},
                                     {kScale, epilogue.scale},
                                     {kShift, epilogue.shift},
                                     {kAdded, epilogue.added},
                                     {kLocalGrad, epilogue.local_grad}}) {
    if (tensor.defined()) operands[role] = tensor;
  }
  if (epilogue.keeps_sum) operands[kSum] = at::empty_like(operands[kOutput]);
  if (epilogue.keeps_local_grad && epilogue.activation == Activation::silu)
    operands[kLocalGrad] = at::empty_like(operands[kOutput]);
  return operands;
}

/// A job as a graph of cuDNN's operations.
class Description {
 public:
  Description(const Job& job, bool fused) : operands_(operands_of(job, fused)) {
    graph->set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    convolve(job);
    if (fused) epilogue(job.epilogue, job.pass == Pass::forward);
    keep(kOutput);
  }

  std::shared_ptr<fe::graph::Graph> graph = std::make_shared<fe::graph::Graph>();

 private:
  using Value = std::shared_ptr<fe::graph::Tensor_attributes>;
  using Mode = fe::PointwiseMode_t;

  fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& node, Role role) const {
    const auto& tensor = operands_.at(role);
    const auto sizes =
        tensor.dim() == 1 ? std::vector<int64_t>{1, tensor.size(0), 1, 1} : tensor.sizes().vec();
    const auto type = tensor.scalar_type() == at::kFloat  ? fe::DataType_t::FLOAT
                      : tensor.scalar_type() == at::kHalf ? fe::DataType_t::HALF
                                                          : fe::DataType_t::BFLOAT16;
    return node.set_uid(role).set_data_type(type).set_dim(sizes).set_stride(
        c10::get_channels_last_strides_2d(at::IntArrayRef(sizes)));
  }

  Value read(Role role) const {
    fe::graph::Tensor_attributes node;
    return graph->tensor(describe(node, role));
  }

  void keep(Role role) const { describe(value_->set_output(true), role); }

  void convolve(const Job& job) {
    const auto window = [&shape = job.shape](auto attributes) {
      const auto list = [](const Pair& pair) { return std::vector(pair.begin(), pair.end()); };
      return attributes.set_pre_padding(list(shape.pad_before))
          .set_post_padding(list(shape.pad_after))
          .set_stride(list(shape.stride))
          .set_dilation(list(shape.dilation));
    };
    const auto maps = read(kMaps);
    const auto other = read(kOther);
    if (job.pass == Pass::forward) {
      value_ = graph->conv_fprop(maps, other, window(fe::graph::Conv_fprop_attributes()));
    } else if (job.pass == Pass::input_gradient) {
      value_ = graph->conv_dgrad(maps, other, window(fe::graph::Conv_dgrad_attributes()));
    } else {
      value_ = graph->conv_wgrad(maps, other, window(fe::graph::Conv_wgrad_attributes()));
    }
    value_->set_dim(operands_.at(kOutput).sizes().vec());
  }

  void apply(Mode mode, Role role) {
    if (!operands_.contains(role)) return;
    value_ = graph->pointwise(value_, read(role), fe::graph::Pointwise_attributes().set_mode(mode));
  }

  void epilogue(const Epilogue& steps, bool forward) {
    const bool relu = steps.activation == Activation::relu;
    apply(Mode::ADD, kBias);
    if (steps.added_before) apply(Mode::ADD, kAdded);
    if (steps.keeps_sum) keep(kSum);
    if (!forward) apply(relu ? Mode::RELU_BWD : Mode::SWISH_BWD, kLocalGrad);
    apply(Mode::MUL, kScale);
    apply(Mode::ADD, kShift);
    if (!steps.added_before) apply(Mode::ADD, kAdded);
    if (!forward || steps.activation == Activation::none) return;
    if (operands_.contains(kLocalGrad)) keep(kLocalGrad);
    value_ = graph->pointwise(value_, fe::graph::Pointwise_attributes().set_mode(
                                          relu ? Mode::RELU_FWD : Mode::SWISH_FWD));
  }

  Operands operands_;
  Value value_;
};

EpilogueResults execute(const fe::graph::Graph& graph, int64_t index, const Job& job, bool fused) {
  const c10::DeviceGuard on_device(job.maps.device());
  auto operands = operands_of(job, fused);
  std::unordered_map<int64_t, void*> addresses;
  for (const auto& [role, tensor] : operands) addresses[role] = tensor.data_ptr();
  const auto workspace = at::empty({graph.get_workspace_size_plan_at_index(index)},
                                   job.maps.options().dtype(at::kByte));
  auto status = graph.execute_plan_at_index(at::native::getCudnnHandle(), addresses,
                                            workspace.data_ptr(), index);
  TORCH_CHECK(status.is_good(), status.get_message());
  if (!fused) return apply_epilogue(operands[kOutput], job.epilogue, job.pass == Pass::forward);
  const bool relu = job.epilogue.activation == Activation::relu;
  return {operands[kOutput], operands[kSum],
          job.epilogue.keeps_local_grad ? operands[relu ? kOutput : kLocalGrad] : at::Tensor()};
}

}  // namespace

C10_EXPORT std::vector<Plan> cudnn_plans(const Job& job, bool fused, const std::string& name) {
  if (!suits_cudnn(job, fused)) return {};
  const c10::DeviceGuard on_device(job.maps.device());
  const auto graph = Description(job, fused).graph;
  if (graph->validate().is_bad() ||
      graph->build_operation_graph(at::native::getCudnnHandle()).is_bad() ||
      graph->create_execution_plans({fe::HeurMode_t::A}).is_bad())
    return {};
  constexpr int64_t kMostWorkspace = int64_t{256} << 20;
  graph
      ->deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC,
                                fe::NumericalNote_t::DOWN_CONVERT_INPUTS,
                                fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION})
      .deselect_workspace_greater_than(kMostWorkspace);
  // A fused plan is compiled on the spot, which takes about a second.
  const size_t most = !name.empty() ? 1 : fused ? 2 : 6;
  std::vector<Plan> plans;
  for (int64_t i = 0; i < graph->get_execution_plan_count() && plans.size() < most; ++i) {
    std::string engine;
    if (graph->get_plan_name_at_index(i, engine).is_bad()) continue;
    const auto own = (fused ? "cuDNN fused " : "cuDNN ") + engine;
    if ((!name.empty() && own != name) || graph->build_plan_at_index(i).is_bad()) continue;
    plans.push_back(
        {own, [graph, i, fused](const Job& given) { return execute(*graph, i, given, fused); }});
  }
  return plans;
}

C10_EXPORT int64_t cudnn_version() { return static_cast<int64_t>(cudnnGetVersion()); }

}  // namespace temper::kernels::cuda
