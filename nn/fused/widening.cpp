#include <temper/nn/fused/widening.h>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace temper::nn::fused {
namespace {

bool has_16_bits(at::ScalarType type) { return type == at::kHalf || type == at::kBFloat16; }

void run_in_float32(const c10::OperatorHandle& op, Interceptor::Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard uncast(c10::autocast_dispatch_keyset);
  auto value = stack.end() - std::ssize(op.schema().arguments());
  for (const auto& argument : op.schema().arguments()) {
    const bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
    if (value->isTensor() && value->toTensor().defined() &&
        has_16_bits(value->toTensor().scalar_type()) && !is_written)
      *value = value->toTensor().to(at::kFloat);
    if (value->isInt() && argument.name() == "dtype" && has_16_bits(value->toScalarType()))
      *value = at::kFloat;
    ++value;
  }
  op.callBoxed(stack);
}

}  // namespace

Widening::Widening() : watch_(run_in_float32) {}

}  // namespace temper::nn::fused
