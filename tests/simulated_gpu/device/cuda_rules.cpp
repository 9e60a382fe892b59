#include "cuda_rules.h"
#include "streams.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/NativeFunctions.h>
#include <torch/library.h>

namespace simulated_gpu {
namespace {

using at::Tensor;

/// Which arguments CUDA would round to TF32. cuBLASLt, which takes a linear layer with a bias, does
/// not look at NoTF32Guard.
std::vector<int> rounded_to_tf32(const std::string& name, const Stack& arguments) {
  const auto allowed = [](at::Float32Op kind) {
    return at::globalContext().float32Precision(at::Float32Backend::CUDA, kind) ==
           at::Float32Precision::TF32;
  };
  if (name == "convolution" && allowed(at::Float32Op::CONV)) return {0, 1};
  if (name == "convolution_backward" && allowed(at::Float32Op::CONV)) return {0, 1, 2};
  if (!is_among(name, {"mm", "bmm", "addmm"}) || !allowed(at::Float32Op::MATMUL)) return {};
  const bool has_bias = name == "addmm" && arguments[0].toTensor().dim() == 1;
  if (at::NoTF32Guard::should_disable_tf32() && !has_bias) return {};
  return name == "addmm" ? std::vector{1, 2} : std::vector{0, 1};
}

Tensor in_tf32(const Tensor& exact) {
  if (exact.scalar_type() != at::kFloat) return exact;
  const auto rounded = exact.clone();
  rounded.view(at::kInt).add_(0x1000).bitwise_and_(~0x1fff);
  return rounded.where(exact.isfinite(), exact);
}

void call_cpu_kernel(const c10::OperatorHandle& op, Stack& stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

/// Only CUDA's softmax changes the type.
void call_softmax(const c10::OperatorHandle& op, Stack& stack) {
  if (stack[2].toBool()) stack = {stack[0].toTensor().to(at::kFloat), stack[1], false};
  call_cpu_kernel(op, stack);
}

void call_softmax_backward(const c10::OperatorHandle& op, Stack& stack) {
  const auto narrow = std::exchange(stack[3], stack[0].toTensor().scalar_type()).toScalarType();
  call_cpu_kernel(op, stack);
  stack[0] = stack[0].toTensor().to(narrow);
}

/// native_dropout has no generator among its arguments.
void call_dropout(const c10::OperatorHandle& op, Stack& stack, const at::Generator& draws) {
  auto& host = *at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
  auto& own = *draws.get<at::CPUGeneratorImpl>();
  const auto before = host.engine();
  host.set_engine(own.engine());
  call_cpu_kernel(op, stack);
  own.set_engine(host.engine());
  host.set_engine(before);
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& from_input, const Tensor& from_hidden,
                                             const Tensor& cell, const std::optional<Tensor>& bias,
                                             const std::optional<Tensor>& hidden_bias) {
  auto sum = from_input + from_hidden;
  if (bias && bias->defined()) sum = sum + *bias + *hidden_bias;
  const auto gates = sum.chunk(4, 1);
  const auto next = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next.tanh(), next, sum};
}

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, at::TensorList state,
                                        at::TensorList weights, bool has_biases, int64_t layers,
                                        double dropout, bool train, bool bidirectional,
                                        bool batch_first) {
  auto results = at::native::lstm(input, state, weights, has_biases, layers, dropout, train,
                                  bidirectional, batch_first);
  if (!train && std::get<0>(results).requires_grad()) {
    std::get<0>(results).register_hook([](const Tensor& /*gradient*/) {
      TORCH_CHECK(false, "cudnn RNN backward can only be called in training mode");
    });
  }
  return results;
}

}  // namespace

Stack with_tensors(const Stack& values, const std::function<Tensor(const Tensor&)>& change) {
  Stack changed = values;
  for (auto& value : changed) {
    if (value.isTensor() && value.toTensor().defined()) value = change(value.toTensor());
    if (!value.isTensorList() && !value.isOptionalTensorList()) continue;
    c10::impl::GenericList list(value.toList().elementType());
    for (const auto& element : with_tensors(value.toListRef().vec(), change))
      list.push_back(element);
    value = list;
  }
  return changed;
}

std::vector<Tensor> tensors_in(const Stack& values) {
  std::vector<Tensor> found;
  with_tensors(values, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

std::string name_of(const c10::OperatorHandle& op) {
  return op.schema().name().substr(op.schema().name().find("::") + 2);
}

bool is_among(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

void apply_cuda_rules(const c10::OperatorHandle& op, const Stack& arguments) {
  const auto name = name_of(op);
  const auto device = current_device();
  const bool indexes = is_among(name, {"index", "_index_put_impl_"});
  const bool fills = name == "_index_put_impl_" && arguments[2].toTensor().is_cpu() &&
                     arguments[2].toTensor().numel() == 1;
  const bool takes_scalars = op.hasTag(at::Tag::pointwise) || indexes ||
                             is_among(name, {"fill_", "masked_fill_", "index_fill_", "where"});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& argument = op.schema().arguments()[i];
    const bool written = argument.alias_info() && argument.alias_info()->isWrite();
    for (const auto& tensor : tensors_in({arguments[i]})) {
      const bool is_index = indexes && i == 1;
      if (is_index && tensor.is_cpu()) wait_for(device, "indices from the host");
      if (is_index && tensor.element_size() == 1 && !fills) wait_for(device, "a mask's count");
      const bool is_scalar = tensor.dim() == 0 && !written &&
                             (takes_scalars || tensor.unsafeGetTensorImpl()->is_wrapped_number());
      TORCH_CHECK(tensor.is_cpu() ? is_index || is_scalar : tensor.get_device() == device,
                  "Expected all tensors to be on the same device, but ", name,
                  " on cuda:", int{device}, " got ", argument.name(), " on ", tensor.device());
      TORCH_CHECK(tensor.is_floating_point() ||
                      !is_among(name, {"mm", "addmm", "bmm", "baddbmm", "addmv", "dot"}),
                  name, " is not implemented for integers on CUDA");
    }
  }
  if (is_among(name, {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount"}) ||
      name.find("unique") != std::string::npos ||
      (name == "repeat_interleave" && arguments.back().isNone()))
    wait_for(device, name);
}

std::function<void(Stack&)> kernel_as_on_cuda(const c10::OperatorHandle& op, Stack& arguments) {
  auto generator = default_generator(current_device());
  if (const auto index = op.schema().argumentIndexWithName("generator")) {
    if (!arguments[*index].isNone()) generator = arguments[*index].toGenerator();
    TORCH_CHECK(generator.device().is_cuda(), "Expected a 'cuda' device type for generator");
    arguments[*index] = draws_of(generator);
  }
  for (auto& argument : arguments) {
    if (argument.isDevice()) argument = c10::Device(c10::kCPU);
  }
  const auto name = name_of(op);
  return [op, name, generator, rounded = rounded_to_tf32(name, arguments)](Stack& stack) {
    for (const int i : rounded) stack[i] = in_tf32(stack[i].toTensor());
    const bool plain = op.schema().overload_name().empty();
    if (plain && is_among(name, {"_softmax", "_log_softmax"})) return call_softmax(op, stack);
    if (plain && name.ends_with("softmax_backward_data")) return call_softmax_backward(op, stack);
    if (name == "native_dropout") return call_dropout(op, stack, draws_of(generator));
    call_cpu_kernel(op, stack);
  };
}

void register_recurrent_layers() {
  static auto* const aten = new torch::Library(torch::Library::IMPL, "aten",
                                               c10::DispatchKey::AutogradCUDA, __FILE__, __LINE__);
  aten->impl("_thnn_fused_lstm_cell", lstm_cell);
  aten->impl("lstm.input", lstm);
}

}  // namespace simulated_gpu
