#include <temper/nn/fused/recomputed.h>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::nn::fused {
namespace {

struct RecomputedRelu : torch::autograd::Function<RecomputedRelu> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& maps,
                            const ActivationRecipe& recipe, bool in_place,
                            kernels::Workspace* workspace) {
    context->save_for_backward({recipe.input, recipe.scale, recipe.shift});
    if (in_place) {
      context->mark_dirty({maps});
      return maps.relu_();
    }
    auto result =
        workspace->take(maps.sizes(), maps.options()).as_strided_(maps.sizes(), maps.strides());
    return at::clamp_min_out(result, maps, 0);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    auto maps = at::addcmul(saved[2].view({-1, 1, 1}), saved[0], saved[1].view({-1, 1, 1}));
    return {at::GradMode::is_enabled() ? at::threshold_backward(gradients[0], maps, 0)
                                       : at::threshold_backward_out(maps, gradients[0], maps, 0),
            {},
            {},
            {}};
  }
};

}  // namespace

bool RecomputedActivations::is_last(const at::Tensor& maps) const {
  return last_ && last_->_unsafe_get_target() == maps.unsafeGetTensorImpl() &&
         maps._version() == version_;
}

void RecomputedActivations::follow(const at::Tensor& maps, bool is_activated) {
  last_.emplace(maps.getIntrusivePtr());
  version_ = maps._version();
  is_activated_ = is_activated;
}

bool RecomputedActivations::take_over(const c10::OperatorHandle& op, Interceptor::Stack& stack,
                                      kernels::Workspace& workspace) {
  const auto& name = op.schema().name();
  const bool is_relu = name == "aten::relu" || name == "aten::relu_";
  if ((!is_relu && name != "aten::batch_norm") || !op.schema().overload_name().empty() ||
      !at::GradMode::is_enabled())
    return false;
  const auto given = stack.end() - std::ssize(op.schema().arguments());
  const auto maps = given[0].toTensor();
  at::Tensor result;
  if (is_relu) {
    if (is_activated_ || !is_last(maps) || !maps.is_non_overlapping_and_dense()) return false;
    result = RecomputedRelu::apply(maps, recipe_, name.ends_with('_'), &workspace);
  } else {
    const auto tensor = [&](int place) {
      return given[place].toOptional<at::Tensor>().value_or(at::Tensor());
    };
    constexpr int64_t kWorthAPass = int64_t{1} << 19;
    if (!maps.is_cpu() || maps.scalar_type() != at::kFloat || maps.dim() != 4 ||
        maps.numel() < kWorthAPass || !maps.requires_grad() || !given[5].toBool() ||
        !tensor(1).defined() || !tensor(2).defined())
      return false;
    const auto [output, mean, inverse, reserve, kind] =
        at::_batch_norm_impl_index(maps, tensor(1), tensor(2), tensor(3), tensor(4), true,
                                   given[6].toDouble(), given[7].toDouble(), given[8].toBool());
    const at::NoGradGuard constants_only;
    const auto scale = inverse * tensor(1);
    recipe_ = {maps.detach(), scale, tensor(2) - mean * scale};
    result = output;
  }
  follow(result, is_relu);
  stack.erase(given, stack.end());
  stack.emplace_back(result);
  return true;
}

}  // namespace temper::nn::fused
