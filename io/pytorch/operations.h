#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

/// What a `torch.export` graph may call.
namespace temper::io {

/// The operation that a target such as "torch.ops.aten.add.Tensor" names. Refuses all but the
/// operations that are known to touch nothing beside their arguments.
c10::OperatorHandle harmless_operation(const std::string& target);

/// Whether `target` only asserts what held when the graph was exported, such as the device.
bool is_assertion(const std::string& target);

using Arithmetic = std::function<c10::IValue(const std::vector<c10::IValue>&)>;
/// The function for one of Python's operators on sizes, such as "_operator.floordiv"; empty for any
/// other target.
Arithmetic size_arithmetic(const std::string& target);

}  // namespace temper::io
