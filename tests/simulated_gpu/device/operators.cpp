// Every ATen operator that has a CPU kernel runs it, on CPU tensors at the device tensors'
// addresses.
#include "cuda_rules.h"
#include "streams.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <cstring>

namespace simulated_gpu {
namespace {

using at::Tensor;
using c10::DispatchKey;

/// While it lives, nothing but the back end is dispatched to.
struct BelowAutograd : c10::impl::ForceDispatchKeyGuard {
  BelowAutograd()
      : ForceDispatchKeyGuard(
            c10::default_included_set,
            c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset) {}
};

void take_layout(const Tensor& tensor, const Tensor& like) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                      like.storage_offset());
}

Tensor laid_out_like(const Tensor& like, c10::Storage storage, DispatchKey key) {
  Tensor made = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                         c10::DispatchKeySet(key), like.dtype());
  take_layout(made, like);
  return made;
}

c10::DataPtr copied_to_device(const c10::Storage& storage) {
  auto data = device_allocator()->allocate(storage.nbytes());
  if (data) std::memcpy(data.get(), storage.data(), storage.nbytes());
  return data;
}

/// CPU tensors at the addresses of device tensors, which they do not keep alive.
class Aliases {
 public:
  Tensor of(const Tensor& real) {
    if (real.is_cpu()) return real;
    for (const auto& [known, alias] : tensors_) {
      if (known.is_same(real)) return alias;
    }
    auto& storage = storages_[real.storage().unsafeGetStorageImpl()];
    if (!storage) {
      storage = c10::Storage({}, real.storage().nbytes(),
                             {const_cast<void*>(real.storage().data()), c10::kCPU},
                             host_allocator(), /*resizable=*/true);
    }
    return tensors_.emplace_back(real, laid_out_like(real, storage, DispatchKey::CPU)).second;
  }

  Stack of(const Stack& values) {
    return with_tensors(values, [this](const Tensor& real) { return of(real); });
  }

  /// The kernel may have resized its arguments.
  void write_back() const {
    for (const auto& [real, alias] : storages_) {
      if (real->data() == alias.data()) continue;
      real->set_data_ptr_noswap(copied_to_device(alias));
      real->set_nbytes(alias.nbytes());
    }
    for (const auto& [real, alias] : tensors_) {
      if (real.sizes() != alias.sizes() || real.strides() != alias.strides())
        take_layout(real, alias);
    }
  }

  Tensor on_device(const Tensor& result) {
    for (const auto& [real, alias] : tensors_) {
      if (alias.is_same(result)) return real;
    }
    for (const auto& [real, alias] : tensors_) {
      if (alias.is_alias_of(result))
        return laid_out_like(result, real.storage(), DispatchKey::CUDA);
    }
    const c10::Storage storage({}, result.storage().nbytes(), copied_to_device(result.storage()),
                               device_allocator(), /*resizable=*/true);
    return tensors_.emplace_back(laid_out_like(result, storage, DispatchKey::CUDA), result).first;
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> tensors_;
  std::map<c10::StorageImpl*, c10::Storage> storages_;
};

/// That of the first device tensor, or else the one that a factory is asked for.
c10::Device device_of(c10::ArrayRef<c10::IValue> arguments) {
  for (const auto& tensor : tensors_in(arguments.vec())) {
    if (tensor.is_cuda()) return tensor.device();
  }
  const auto named = std::ranges::find_if(arguments, &c10::IValue::isDevice);
  return named == arguments.end() ? c10::Device(c10::kCUDA) : named->toDevice();
}

/// A graph holds the value that a CPU scalar has at the capture.
Tensor frozen(const Tensor& tensor) {
  if (tensor.is_cuda()) return tensor;
  auto copy = tensor.clone();
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
    copy.unsafeGetTensorImpl()->set_wrapped_number(true);
  return copy;
}

void record(const Launch& launch, const std::function<void(Stack&)>& kernel, const Stack& arguments,
            const Stack& results) {
  std::vector<const void*> needs;
  for (const auto* values : {&arguments, &results}) {
    for (const auto& tensor : tensors_in(*values)) needs.push_back(tensor.storage().data());
  }
  Aliases aliases;
  const auto again = [kernel, given = aliases.of(with_tensors(arguments, frozen)),
                      targets = tensors_in(aliases.of(results))] {
    const BelowAutograd below;
    Stack stack = given;
    kernel(stack);
    for (size_t i = 0; const auto& found : tensors_in(stack)) {
      if (const auto& target = targets[i++]; !target.is_alias_of(found)) target.copy_(found);
    }
  };
  launch.record(again, needs);
}

void run_on_cpu(const c10::OperatorHandle& op, Stack* stack) {
  Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const c10::DeviceGuard on_device(device_of(arguments));
  const BelowAutograd below;
  apply_cuda_rules(op, arguments);
  const auto kernel = kernel_as_on_cuda(op, arguments);
  const Launch launch;
  if (op.schema().is_mutable() || name_of(op).find("batch_norm") != std::string::npos) {
    for (const auto& tensor : tensors_in(arguments)) launch.may_change(tensor.storage().data());
  }
  Aliases aliases;
  Stack results = aliases.of(arguments);
  kernel(results);
  aliases.write_back();
  results = with_tensors(results, [&](const Tensor& result) { return aliases.on_device(result); });
  if (launch.is_captured()) record(launch, kernel, arguments, results);
  std::ranges::move(results, std::back_inserter(*stack));
}

/// For views and the like, whose CPU kernels care for no device.
void run_as_it_is(const c10::OperatorHandle& op, Stack* stack) {
  const auto device = device_of(torch::jit::last(*stack, op.schema().arguments().size()));
  const c10::DeviceGuard on_device(device);
  const Arena::Reversed open(device_memory(current_device()));  // a resize copies
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return to;
  const c10::DeviceGuard on_device(to.is_cuda() ? to.device() : from.device());
  if (to.is_cpu() || from.is_cpu()) {
    if (!non_blocking) wait_for(current_device(), "a copy between the host and the device");
    if (!is_pinned((to.is_cpu() ? to : from).storage().data()))
      refuse_in_capture("a copy with pageable memory");
  }
  const Launch launch;
  const Arena::Reversed source(
      device_memory(from.is_cuda() ? from.get_device() : current_device()));
  launch.may_change(to.storage().data());
  Aliases aliases;
  const auto work = [to = aliases.of(to), from = aliases.of(from)] {
    const BelowAutograd below;
    to.copy_(from);
  };
  work();
  launch.record(work, {to.storage().data(), from.storage().data()});
  return to;
}

Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
             std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::DeviceGuard on_device(device.value_or(c10::kCUDA));
  return at::detail::empty_generic(sizes, device_allocator(),
                                   c10::DispatchKeySet(DispatchKey::CUDA),
                                   c10::dtype_or_default(type), format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  const c10::DeviceGuard on_device(device.value_or(c10::kCUDA));
  return at::detail::empty_strided_generic(sizes, strides, device_allocator(),
                                           c10::DispatchKeySet(DispatchKey::CUDA),
                                           c10::dtype_or_default(type));
}

}  // namespace

// One by one, since a composite kernel would outrank a fallback.
void register_operators() {
  using torch::CppFunction;
  static auto* const aten =
      new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  aten->impl("empty.memory_format", empty);
  aten->impl("empty_strided", empty_strided);
  aten->impl("copy_", copy);
  aten->impl("record_stream", [](Tensor& /*tensor*/, at::Stream /*stream*/) {});
  register_recurrent_layers();
  for (const auto& each : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findOp(each).value();
    if (!each.name.starts_with("aten::") || !op.hasSchema() ||
        op.hasKernelForDispatchKey(DispatchKey::CUDA))
      continue;
    const auto name = name_of(op);
    // These composites would look for a kernel of the device's outside the dispatcher.
    if (!op.hasKernelForDispatchKey(DispatchKey::CPU) &&
        !is_among(name, {"convolution", "convolution_backward"}))
      continue;
    const auto& returns = op.schema().returns();
    const bool is_view =
        !returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite();
    aten->impl(c10::toString(each).c_str(),
               is_view || is_among(name, {"resize_", "set_", "is_set_to"})
                   ? CppFunction::makeFromBoxedFunction<run_as_it_is>()
                   : CppFunction::makeFromBoxedFunction<run_on_cpu>());
  }
}

}  // namespace simulated_gpu
