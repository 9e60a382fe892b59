#pragma once

#include <temper/kernels/workspace.h>
#include <temper/nn/interceptor.h>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <span>

namespace temper::nn::fused {

/// relu(input * scale + shift), with scale and shift by channel.
struct ActivationRecipe {
  at::Tensor input;
  at::Tensor scale;
  at::Tensor shift;
};

/// A ReLU's output, if it has to be kept after all, its version at that time, and where the maps of
/// both directions go.
struct KeptActivation : torch::CustomClassHolder {
  at::Tensor maps;
  int64_t version = 0;
  std::shared_ptr<kernels::Workspace> workspace;
};

/// BatchNorm keeps its input for the backward pass. So what a ReLU makes of its output need not be
/// kept as well, since one pass gives it again. This follows such pairs in a training pass on a
/// CPU.
class RecomputedActivations {
 public:
  /// Offers an intercepted operation. Returns whether it has been done.
  bool take_over(const c10::OperatorHandle& op, Interceptor::Stack& stack,
                 const std::shared_ptr<kernels::Workspace>& workspace);
  /// The recipe for `maps`, if they are such a ReLU's output.
  std::optional<ActivationRecipe> recipe_for(const at::Tensor& maps) const;

  /// Lets go of the recipes, which would keep their inputs beyond the backward pass.
  void forget() { followed_.clear(); }

 private:
  /// An output of BatchNorm, or of the ReLU after it, as it was when it was made.
  struct Followed {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> maps;
    const void* memory;
    int64_t version;
    ActivationRecipe recipe;
    /// Null for BatchNorm's output.
    c10::intrusive_ptr<KeptActivation> kept;
  };
  const Followed* find(const at::Tensor& maps) const;
  /// Maps that an operation reaches by another tensor, as with `.data`, may change unseen.
  void stop_following_aliases(std::span<const c10::IValue> arguments);

  std::vector<Followed> followed_;
};

}  // namespace temper::nn::fused
