#include <temper/core/notice.h>
#include <temper/kernels/gpu_level.h>
#include <temper/nn/fused/check.h>
#include <temper/nn/fused/gpu_training.h>
#include <temper/nn/fused/training.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <ATen/TensorUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/engine.h>

namespace temper::nn::fused {
namespace {

struct LayerCapsule : torch::CustomClassHolder {
  std::shared_ptr<TrainingConvolutions> owner;
  kernels::ConvolutionShape shape;
  /// A model that is not channels-last may rely on its layout, in `view` for one.
  at::MemoryFormat layout = at::MemoryFormat::Contiguous;
  /// The input's place in the graph, for an input that is computed again.
  torch::autograd::Edge edge;
};

struct TunedConvolution : torch::autograd::Function<TunedConvolution> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const c10::intrusive_ptr<LayerCapsule>& layer,
                            const std::optional<ActivationRecipe>& recipe) {
    context->save_for_backward(
        recipe ? std::vector{recipe->input, weight, recipe->scale, recipe->shift}
               : std::vector{input, weight});
    context->saved_data["layer"] = c10::IValue::make_capsule(layer);
    auto& convolution = layer->owner->convolution(layer->shape);
    convolution.load(weight.detach(), {});
    auto& owner = *layer->owner;
    return owner.in_layout(
        convolution.forward(owner.in_layout(input, at::MemoryFormat::ChannelsLast)), layer->layout);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const auto capsule = context->saved_data["layer"].toCapsule();
    const auto& layer = static_cast<LayerCapsule&>(*capsule);
    const auto& shape = layer.shape;
    const auto input = [&] {
      if (saved.size() == 2) return saved[0];
      const auto maps = layer.owner->recompute({saved[0], saved[2], saved[3]});
      if (at::GradMode::is_enabled()) torch::autograd::impl::set_gradient_edge(maps, layer.edge);
      return maps;
    };
    const std::array wanted{context->needs_input_grad(0), context->needs_input_grad(1), false};
    if (at::GradMode::is_enabled()) {  // a loss on a gradient needs a graph of this too
      const auto [to_input, to_weight, none] = at::convolution_backward(
          gradients[0], input(), saved[1], std::nullopt, shape.stride, shape.pad_before,
          shape.dilation, false, {0, 0}, shape.groups, wanted);
      return {to_input, to_weight, {}, {}};
    }
    auto& owner = *layer.owner;
    owner.begin_backward();
    const auto gradient = owner.in_layout(gradients[0], at::MemoryFormat::ChannelsLast);
    auto& convolution = owner.convolution(shape);
    const auto to_weight =
        wanted[1] ? convolution.weight_gradient(
                        owner.in_layout(input(), at::MemoryFormat::ChannelsLast), gradient)
                  : at::Tensor();
    if (wanted[0]) convolution.load(saved[1].detach(), {});
    return {
        wanted[0] ? owner.in_layout(convolution.backward(gradient), layer.layout) : at::Tensor(),
        to_weight,
        {},
        {}};
  }
};

}  // namespace

at::Tensor TrainingConvolutions::in_layout(const at::Tensor& maps, at::MemoryFormat layout) {
  if (maps.is_contiguous(layout)) return maps;
  const auto strides = layout == at::MemoryFormat::ChannelsLast
                           ? c10::get_channels_last_strides_2d(maps.sizes())
                           : at::detail::defaultStrides(maps.sizes());
  return copies_->take(maps.sizes(), strides, maps.options()).copy_(maps);
}

at::Tensor TrainingConvolutions::recompute(const ActivationRecipe& recipe) {
  const auto layer = layers_->pointwise(recipe.input.size(1), kernels::Activation::relu);
  layer->load(recipe.scale, recipe.shift);
  return layer->forward(in_layout(recipe.input, at::MemoryFormat::ChannelsLast), {}, nullptr);
}

kernels::Convolution& TrainingConvolutions::convolution(const kernels::ConvolutionShape& shape) {
  for (const auto& [known, layer] : made_) {
    if (known == shape) return *layer;
  }
  return *made_.emplace_back(shape, layers_->convolution(shape)).second;
}

void TrainingConvolutions::expect(const at::Tensor& images) {
  constexpr size_t kMostSizes = 3;
  const auto sizes = images.sizes().slice(1).vec();
  if (!image_sizes_.insert(sizes).second || image_sizes_.size() <= kMostSizes) return;
  image_sizes_ = {sizes};
  free_buffers();
}

void TrainingConvolutions::release_memory() {
  free_buffers();
  frees_after_backward_ = true;
}

void TrainingConvolutions::begin_backward() {
  if (!std::exchange(frees_after_backward_, false)) return;
  torch::autograd::Engine::get_default_engine().queue_callback(
      [self = shared_from_this()] { self->free_buffers(); });
}

void TrainingConvolutions::free_buffers() {
  made_.clear();
  copies_ = std::make_shared<kernels::Workspace>();
  layers_ = kernels::tuned_cpu_layers();
}

bool TrainingConvolutions::uses_gpu_layers(const Classifier& model, const at::Tensor& images) {
  const auto type = compute_type(images);
  if (!kernels::uses_gpu_kernels(images.device()) || type == images.scalar_type() ||
      images.size(0) == 0)
    return false;
  // The check's own passes come here too, and find no disagreement yet.
  const auto [found, is_new] = disagreements_.try_emplace(type);
  if (is_new) {
    try {
      found->second = find_disagreement_in_training(model, images);
    } catch (...) {
      disagreements_.erase(found);
      throw;
    }
  }
  if (!found->second.empty())
    fallback("training on libtorch's layers, not Temper's: " + found->second);
  return found->second.empty();
}

at::Tensor TrainingConvolutions::try_on_cpu(const kernels::ConvolutionShape& shape,
                                            const at::Tensor& input, const at::Tensor& weight) {
  if (!layers_ || !input.is_cpu() || compute_type(input) != at::kFloat ||
      weight.scalar_type() != at::kFloat || weight.size(1) != input.size(1) ||
      !layers_->trains_faster(shape, input.size(0)))
    return {};
  const auto layer = c10::make_intrusive<LayerCapsule>();
  layer->owner = shared_from_this();
  layer->shape = shape;
  if (input.is_contiguous(at::MemoryFormat::ChannelsLast))
    layer->layout = at::MemoryFormat::ChannelsLast;
  const auto recipe = activations_.recipe_for(input);
  if (recipe) layer->edge = torch::autograd::impl::gradient_edge(input);
  return TunedConvolution::apply(input, weight, layer, recipe);
}

bool TrainingConvolutions::take_over(const c10::OperatorHandle& op, Interceptor::Stack& stack) {
  if (layers_ && activations_.take_over(op, stack, copies_)) return true;
  if (op.schema().name() != "aten::conv2d" || !op.schema().overload_name().empty()) return false;
  const auto arguments = stack.end() - std::ssize(op.schema().arguments());
  const auto input = arguments[0].toTensor();
  const auto weight = arguments[1].toTensor();
  if (input.dim() != 4 || weight.dim() != 4) return false;
  const auto shape = shape_of(input, weight, arguments[3].toIntVector(), arguments[4].toIntVector(),
                              arguments[5].toIntVector(), arguments[6].toInt());
  auto output = GpuTraining::active() ? try_convolution(shape, input, weight, {})
                                      : try_on_cpu(shape, input, weight);
  if (!output.defined()) return false;
  if (arguments[2].isTensor() && arguments[2].toTensor().defined())
    output = output + arguments[2].toTensor().to(output.dtype()).view({-1, 1, 1});
  stack.erase(arguments, stack.end());
  stack.emplace_back(output);
  return true;
}

}  // namespace temper::nn::fused
