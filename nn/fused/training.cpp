#include <temper/core/notice.h>
#include <temper/kernels/gpu_level.h>
#include <temper/nn/fused/check.h>
#include <temper/nn/fused/gpu_training.h>
#include <temper/nn/fused/training.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::nn::fused {
namespace {

at::Tensor channels_last(const at::Tensor& maps) {
  return maps.contiguous(at::MemoryFormat::ChannelsLast);
}

/// A model that is not channels-last may rely on its layout, in `view` for one.
at::Tensor like(const at::Tensor& input, const at::Tensor& maps) {
  return input.is_contiguous(at::MemoryFormat::ChannelsLast) ? maps : maps.contiguous();
}

struct LayerCapsule : torch::CustomClassHolder {
  std::shared_ptr<TrainingConvolutions> owner;
  kernels::ConvolutionShape shape;
};

struct TunedConvolution : torch::autograd::Function<TunedConvolution> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight,
                            const c10::intrusive_ptr<LayerCapsule>& layer) {
    context->save_for_backward({input, weight});
    context->saved_data["layer"] = c10::IValue::make_capsule(layer);
    auto& convolution = layer->owner->convolution(layer->shape);
    convolution.load(weight.detach(), {});
    return like(input, convolution.forward(channels_last(input)));
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const auto capsule = context->saved_data["layer"].toCapsule();
    const auto& [owner, shape] = std::tie(static_cast<LayerCapsule&>(*capsule).owner,
                                          static_cast<LayerCapsule&>(*capsule).shape);
    const std::array wanted{context->needs_input_grad(0), context->needs_input_grad(1), false};
    if (at::GradMode::is_enabled()) {  // a loss on a gradient needs a graph of this too
      const auto [to_input, to_weight, none] = at::convolution_backward(
          gradients[0], saved[0], saved[1], std::nullopt, shape.stride, shape.pad_before,
          shape.dilation, false, {0, 0}, shape.groups, wanted);
      return {to_input, to_weight, {}};
    }
    const auto gradient = channels_last(gradients[0]);
    auto& convolution = owner->convolution(shape);
    if (wanted[0]) convolution.load(saved[1].detach(), {});
    return {
        wanted[0] ? like(saved[0], convolution.backward(gradient)) : at::Tensor(),
        wanted[1] ? convolution.weight_gradient(channels_last(saved[0]), gradient) : at::Tensor(),
        {}};
  }
};

}  // namespace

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
  release_memory();
}

void TrainingConvolutions::release_memory() {
  made_.clear();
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
  return TunedConvolution::apply(input, weight, layer);
}

bool TrainingConvolutions::take_over(const c10::OperatorHandle& op, Interceptor::Stack& stack) {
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
