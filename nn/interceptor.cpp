#include <temper/nn/interceptor.h>

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

namespace temper::nn {
namespace {

// libtorch reserves this key for an outside project, and it ranks above autograd and autocast.
constexpr auto kSpareKey = c10::DispatchKey::DeferredInit;

thread_local Interceptor* newest_interceptor = nullptr;

}  // namespace

Interceptor::Interceptor(Handler handler)
    : handler_(std::move(handler)),
      outer_(std::exchange(newest_interceptor, this)),
      was_excluded_(c10::impl::tls_is_dispatch_key_excluded(kSpareKey)) {
  c10::impl::tls_set_dispatch_key_included(kSpareKey, true);
  c10::impl::tls_set_dispatch_key_excluded(kSpareKey, false);
}

Interceptor::~Interceptor() {
  newest_interceptor = outer_;
  c10::impl::tls_set_dispatch_key_included(kSpareKey, outer_ != nullptr);
  c10::impl::tls_set_dispatch_key_excluded(kSpareKey, was_excluded_);
}

Interceptor::Pause::Pause() : paused_(std::exchange(newest_interceptor, nullptr)) {
  c10::impl::tls_set_dispatch_key_included(kSpareKey, false);
}

Interceptor::Pause::~Pause() {
  newest_interceptor = paused_;
  c10::impl::tls_set_dispatch_key_included(kSpareKey, paused_ != nullptr);
}

c10::IValue* Interceptor::argument(const c10::OperatorHandle& op, Stack& stack, const char* name) {
  const auto index = op.schema().argumentIndexWithName(name);
  return index ? &stack[stack.size() - op.schema().arguments().size() + *index] : nullptr;
}

void Interceptor::dispatch(const c10::OperatorHandle& op, Stack* stack) {
  Interceptor* current = newest_interceptor;
  if (!current) {  // the last handler has passed it on, or a worker thread inherited the key
    const c10::impl::ExcludeDispatchKeyGuard onwards(kSpareKey);
    op.callBoxed(stack);
    return;
  }
  newest_interceptor = current->outer_;
  const auto restore = c10::make_scope_exit([current] { newest_interceptor = current; });
  current->handler_(op, *stack);
}

TORCH_LIBRARY_IMPL(_, DeferredInit, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&Interceptor::dispatch>());
}

}  // namespace temper::nn
