#pragma once

#include <ATen/core/ivalue.h>

#include <functional>

namespace c10 {
class OperatorHandle;
}

namespace temper::nn {

/// While it lives, every outermost ATen operation on this thread goes through a handler, before
/// autograd and autocast see it. The newest interceptor comes first.
class Interceptor {
 public:
  using Stack = std::vector<c10::IValue>;
  /// The arguments are on top of the stack. The handler calls `op.callBoxed(stack)` to go on.
  using Handler = std::function<void(const c10::OperatorHandle& op, Stack& stack)>;

  explicit Interceptor(Handler handler);
  ~Interceptor();
  Interceptor(const Interceptor&) = delete;
  Interceptor& operator=(const Interceptor&) = delete;

  /// While it lives, this thread's present interceptors see nothing.
  class Pause {
   public:
    Pause();
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Interceptor* paused_;
  };

  /// The argument of this name on the stack, or null if the operation has none.
  static c10::IValue* argument(const c10::OperatorHandle& op, Stack& stack, const char* name);

  /// What the dispatcher calls.
  static void dispatch(const c10::OperatorHandle& op, Stack* stack);

 private:
  Handler handler_;
  Interceptor* outer_;
  bool was_excluded_;
};

}  // namespace temper::nn
