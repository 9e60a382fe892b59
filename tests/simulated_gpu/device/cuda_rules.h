#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

/// Where CUDA's operators behave otherwise than the CPU's.
namespace simulated_gpu {

using Stack = std::vector<c10::IValue>;

/// The values, with `change` applied to each tensor in them.
Stack with_tensors(const Stack& values, const std::function<at::Tensor(const at::Tensor&)>& change);
std::vector<at::Tensor> tensors_in(const Stack& values);

/// Without "aten::".
std::string name_of(const c10::OperatorHandle& op);
bool is_among(const std::string& name, std::initializer_list<std::string_view> names);

/// Refuses tensors on other devices than the current one, and waits wherever CUDA would.
void apply_cuda_rules(const c10::OperatorHandle& op, const Stack& arguments);

/// What computes the operator on CPU tensors as CUDA would now: in TF32 where that is allowed, and
/// with the device's generator.
std::function<void(Stack&)> kernel_as_on_cuda(const c10::OperatorHandle& op, Stack& arguments);

/// Registers an LSTM that has no backward pass in eval mode, as cuDNN's has none.
void register_recurrent_layers();

}  // namespace simulated_gpu
