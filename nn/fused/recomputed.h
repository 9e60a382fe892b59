#pragma once

#include <temper/kernels/workspace.h>
#include <temper/nn/interceptor.h>

#include <ATen/core/Tensor.h>

namespace temper::nn::fused {

/// relu(input * scale + shift), with scale and shift by channel.
struct ActivationRecipe {
  at::Tensor input;
  at::Tensor scale;
  at::Tensor shift;
};

/// BatchNorm keeps its input for the backward pass. So what a ReLU makes of its output need not be
/// kept as well, since one pass gives it again. This follows such pairs in a training pass on a
/// CPU.
class RecomputedActivations {
 public:
  /// Offers an intercepted operation. Returns whether it has been done.
  bool take_over(const c10::OperatorHandle& op, Interceptor::Stack& stack,
                 kernels::Workspace& workspace);
  /// The recipe for `maps`, if they are the last such ReLU's output.
  std::optional<ActivationRecipe> recipe_for(const at::Tensor& maps) const {
    return is_activated_ && is_last(maps) ? std::optional(recipe_) : std::nullopt;
  }

 private:
  bool is_last(const at::Tensor& maps) const;
  void follow(const at::Tensor& maps, bool is_activated);

  ActivationRecipe recipe_;
  std::optional<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> last_;
  int64_t version_ = 0;
  bool is_activated_ = false;
};

}  // namespace temper::nn::fused
