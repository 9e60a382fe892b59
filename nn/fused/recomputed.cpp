#include <temper/nn/fused/recomputed.h>

#include <ATen/ATen.h>
#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::nn::fused {
namespace {

struct RecomputedRelu : torch::autograd::Function<RecomputedRelu> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& maps,
                            const ActivationRecipe& recipe, bool in_place,
                            const c10::intrusive_ptr<KeptActivation>& kept) {
    context->saved_data["kept"] = c10::IValue::make_capsule(kept);
    context->save_for_backward({recipe.input, recipe.scale, recipe.shift});
    if (in_place) {
      context->mark_dirty({maps});
      return maps.relu_();
    }
    auto result = kept->workspace->take(maps.sizes(), maps.strides(), maps.options());
    return at::clamp_min_out(result, maps, 0);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const auto capsule = context->saved_data["kept"].toCapsule();
    const auto& kept = static_cast<KeptActivation&>(*capsule);
    torch::autograd::variable_list found(5);
    if (kept.maps.defined() && kept.maps._version() == kept.version) {
      found[0] = at::threshold_backward(gradients[0], kept.maps, 0);
      return found;
    }
    auto maps = kept.workspace->take(saved[0].sizes(), saved[0].strides(), saved[0].options());
    at::addcmul_out(maps, saved[2].view({-1, 1, 1}), saved[0], saved[1].view({-1, 1, 1}));
    found[0] = at::GradMode::is_enabled() ? at::threshold_backward(gradients[0], maps, 0)
                                          : at::threshold_backward_out(maps, gradients[0], maps, 0);
    return found;
  }
};

}  // namespace

const RecomputedActivations::Followed* RecomputedActivations::find(const at::Tensor& maps) const {
  const auto found = std::ranges::find_if(followed_, [&](const Followed& each) {
    return each.maps._unsafe_get_target() == maps.unsafeGetTensorImpl() &&
           each.version == maps._version() && each.memory == maps.const_data_ptr();
  });
  return found == followed_.end() ? nullptr : &*found;
}

std::optional<ActivationRecipe> RecomputedActivations::recipe_for(const at::Tensor& maps) const {
  const auto* followed = find(maps);
  return followed && followed->kept ? std::optional(followed->recipe) : std::nullopt;
}

void RecomputedActivations::stop_following_aliases(std::span<const c10::IValue> arguments) {
  std::erase_if(followed_, [&](const Followed& each) {
    const at::Tensor maps(each.maps.lock());
    if (!maps.defined()) return true;
    const auto is_alias = [&](const c10::IValue& value) {
      return value.isTensor() && value.toTensor().has_storage() &&
             !value.toTensor().is_same(maps) && value.toTensor().is_alias_of(maps);
    };
    const bool is_reached = std::ranges::any_of(arguments, [&](const c10::IValue& value) {
      return value.isList() ? std::ranges::any_of(value.toListRef(), is_alias) : is_alias(value);
    });
    if (is_reached && each.kept && each.memory == maps.const_data_ptr()) {
      each.kept->maps = maps.tensor_data();
      each.kept->version = each.version;
    }
    return is_reached;
  });
}

bool RecomputedActivations::take_over(const c10::OperatorHandle& op, Interceptor::Stack& stack,
                                      const std::shared_ptr<kernels::Workspace>& workspace) {
  stop_following_aliases(std::span(stack).last(op.schema().arguments().size()));
  const auto& name = op.schema().name();
  const bool is_relu = name == "aten::relu" || name == "aten::relu_";
  if ((!is_relu && name != "aten::batch_norm") || !op.schema().overload_name().empty() ||
      !at::GradMode::is_enabled())
    return false;
  // Activation checkpointing repeats the plain operations, and expects them to save the same.
  if (at::SavedTensorDefaultHooks::get_hooks()) return false;
  const auto given = stack.end() - std::ssize(op.schema().arguments());
  const auto maps = given[0].toTensor();
  at::Tensor result;
  ActivationRecipe recipe;
  c10::intrusive_ptr<KeptActivation> kept;
  if (is_relu) {
    const auto* normalised = find(maps);
    if (!normalised || normalised->kept) return false;
    recipe = normalised->recipe;
    kept = c10::make_intrusive<KeptActivation>();
    kept->workspace = workspace;
    result = RecomputedRelu::apply(maps, recipe, name.ends_with('_'), kept);
  } else {
    const auto tensor = [&](int place) {
      return given[place].toOptional<at::Tensor>().value_or(at::Tensor());
    };
    constexpr int64_t kWorthAPass = int64_t{1} << 19;
    if (!maps.is_cpu() || maps.scalar_type() != at::kFloat || maps.dim() != 4 ||
        maps.numel() < kWorthAPass || !maps.is_non_overlapping_and_dense() ||
        !maps.requires_grad() || !given[5].toBool() || !tensor(1).defined() || !tensor(2).defined())
      return false;
    const auto [output, mean, inverse, reserve, kind] =
        at::_batch_norm_impl_index(maps, tensor(1), tensor(2), tensor(3), tensor(4), true,
                                   given[6].toDouble(), given[7].toDouble(), given[8].toBool());
    const at::NoGradGuard constants_only;
    const auto scale = inverse * tensor(1);
    recipe = {maps.detach(), scale, tensor(2) - mean * scale};
    result = output;
  }
  followed_.push_back({decltype(Followed::maps)(result.getIntrusivePtr()), result.const_data_ptr(),
                       result._version(), recipe, kept});
  stack.erase(given, stack.end());
  stack.emplace_back(result);
  return true;
}

}  // namespace temper::nn::fused
