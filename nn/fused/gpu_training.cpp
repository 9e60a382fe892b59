#include <temper/kernels/batch_norm.h>
#include <temper/kernels/cuda/job.h>
#include <temper/nn/fused/gpu_training.h>
#include <temper/nn/guard.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::nn::fused {
namespace {

using kernels::Activation;
using kernels::cuda::Pass;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

thread_local bool training_on_gpu = false;

/// Dense, channels-last and aligned, in this type. It stays undefined if it is.
at::Tensor as_kernels_take(const at::Tensor& maps, at::ScalarType type) {
  if (!maps.defined()) return maps;
  const auto dense = maps.to(type).contiguous(at::MemoryFormat::ChannelsLast);
  return kernels::bodies::WholeGroups::fits(dense.const_data_ptr()) ? dense : dense.clone();
}

template <class Value>
struct Boxed : torch::CustomClassHolder {
  Value value;

  static void keep(AutogradContext* context, const Value& value) {
    const auto box = c10::make_intrusive<Boxed>();
    box->value = value;
    context->saved_data["kept"] = c10::IValue::make_capsule(box);
  }
  static const Value& in(AutogradContext* context) {
    return static_cast<Boxed&>(*context->saved_data["kept"].toCapsule()).value;
  }
};

struct PlannedConvolution : torch::autograd::Function<PlannedConvolution> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const std::optional<at::Tensor>& added,
                            const kernels::ConvolutionShape& shape) {
    const Autocast as_given(input.device(), Precision::fp32);
    context->save_for_backward({input, weight});
    context->saved_data["adds"] = added.has_value();
    Boxed<kernels::ConvolutionShape>::keep(context, shape);
    kernels::cuda::Weights weights(shape, input.options());
    weights.load(weight, {});
    return kernels::cuda::run(
               {shape, Pass::forward, input, &weights, {.added = added.value_or(at::Tensor())}})
        .output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const auto& input = saved[0];
    const auto& shape = Boxed<kernels::ConvolutionShape>::in(context);
    const Autocast as_given(input.device(), Precision::fp32);
    const auto gradient = as_kernels_take(gradients[0], input.scalar_type());
    variable_list grads{{}, {}, context->saved_data["adds"].toBool() ? gradient : at::Tensor(), {}};
    const std::array wanted{context->needs_input_grad(0), context->needs_input_grad(1), false};
    if (at::GradMode::is_enabled()) {  // a loss on a gradient needs a graph of this too
      std::tie(grads[0], grads[1], std::ignore) = at::convolution_backward(
          gradient, input, saved[1].to(input.dtype()), std::nullopt, shape.stride, shape.pad_before,
          shape.dilation, false, {0, 0}, shape.groups, wanted);
      return grads;
    }
    kernels::cuda::Weights weights(shape, input.options());
    weights.load(saved[1], {});
    if (wanted[0])
      grads[0] = kernels::cuda::run({shape, Pass::input_gradient, gradient, &weights}).output;
    if (wanted[1])
      grads[1] =
          kernels::cuda::run({shape, Pass::weight_gradient, gradient, nullptr, {}, input}).output;
    return grads;
  }
};

at::Tensor activate(const at::Tensor& normalised, Activation activation,
                    const at::Tensor& residual) {
  auto sum = residual.defined() ? normalised + residual : normalised;
  if (activation == Activation::none) return sum;
  return activation == Activation::relu ? sum.relu_() : at::silu(sum);
}

struct FusedBatchNorm : torch::autograd::Function<FusedBatchNorm> {
  struct Settings {
    Activation activation;
    double eps;
    bool has_residual;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& input,
                               const at::Tensor& weight, const at::Tensor& bias,
                               const std::optional<at::Tensor>& residual,
                               const kernels::BatchNormState& state, Activation activation) {
    const Autocast as_given(input.device(), Precision::fp32);
    const auto done =
        kernels::batch_norm(input, state, residual.value_or(at::Tensor()), activation);
    context->set_materialize_grads(false);
    context->save_for_backward(
        {input, weight, bias, residual.value_or(at::Tensor()), done.local_grad, done.statistics});
    Boxed<Settings>::keep(context, {activation, state.eps, residual.has_value()});
    return {done.output, input};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    if (!gradients[0].defined()) return {gradients[1], {}, {}, {}, {}, {}};
    const auto saved = context->get_saved_variables();
    const auto& settings = Boxed<Settings>::in(context);
    const Autocast as_given(saved[0].device(), Precision::fp32);
    if (at::GradMode::is_enabled()) return with_a_graph(saved, settings, gradients);
    const auto type = saved[0].scalar_type();
    const auto found = kernels::batch_norm_gradients(
        as_kernels_take(gradients[0], type), saved[0], {{}, saved[4], saved[5]},
        settings.activation, as_kernels_take(gradients[1], type), settings.has_residual);
    return {found.to_maps, found.to_weight, found.to_bias, found.to_residual, {}, {}};
  }

  /// Repeats the plain operations, so that a loss on a gradient has a graph to differentiate.
  static variable_list with_a_graph(const variable_list& saved, const Settings& settings,
                                    const variable_list& gradients) {
    // Views of their own, so that a residual that leads to the input is not followed.
    variable_list inputs;
    for (size_t i = 0; i < (settings.has_residual ? 4 : 3); ++i)
      inputs.push_back(saved[i].requires_grad() ? saved[i].view_as(saved[i])
                                                : saved[i].detach().requires_grad_());
    const auto output = activate(
        at::batch_norm(inputs[0], inputs[1], inputs[2], {}, {}, true, 0, settings.eps, true),
        settings.activation, settings.has_residual ? inputs[3] : at::Tensor());
    auto grads = torch::autograd::grad({output}, inputs, {gradients[0]}, true, true);
    if (gradients[1].defined()) grads[0] = grads[0] + gradients[1];
    grads.resize(6);
    return grads;
  }
};

std::optional<at::Tensor> if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace

GpuTraining::GpuTraining(bool on) : was_active_(std::exchange(training_on_gpu, on)) {}
GpuTraining::~GpuTraining() { training_on_gpu = was_active_; }
bool GpuTraining::active() { return training_on_gpu; }

Activated normalise(BatchNorm& norm, const at::Tensor& input, Activation activation,
                    const at::Tensor& residual) {
  const auto momentum = norm->options.momentum();
  const kernels::BatchNormState state{norm->weight,      norm->bias,          norm->running_mean,
                                      norm->running_var, norm->options.eps(), momentum.value_or(0)};
  if (!training_on_gpu || !norm->is_training() || !momentum || !state.is_complete() ||
      (norm->synchronised() && !BnStateGuard::active()) || !kernels::suits_batch_norm(input) ||
      (residual.defined() && residual.sizes() != input.sizes()))
    return {activate(norm(input), activation, residual), input};
  // The guard would put the count back.
  if (!BnStateGuard::active()) norm->num_batches_tracked += 1;
  const auto both = FusedBatchNorm::apply(
      input, norm->weight, norm->bias, if_defined(as_kernels_take(residual, input.scalar_type())),
      state, activation);
  return {both[0], both[1]};
}

at::Tensor try_convolution(const kernels::ConvolutionShape& shape, const at::Tensor& input,
                           const at::Tensor& weight, const at::Tensor& added) {
  const auto precision = current_precision(input.device());
  const auto type = precision == Precision::fp16 ? at::kHalf : at::kBFloat16;
  const std::array sizes{input.size(0), shape.output[0], shape.output[1], shape.output[2]};
  // A model that is not channels-last may rely on its layout, in `view` for one.
  if (!training_on_gpu || precision == Precision::fp32 || input.scalar_type() != type ||
      weight.scalar_type() != at::kFloat || weight.size(1) * shape.groups != input.size(1) ||
      std::ranges::min(sizes) < 1 || !input.is_contiguous(at::MemoryFormat::ChannelsLast) ||
      shape.input[0] % kernels::bodies::kGroup != 0 ||
      (added.defined() && (!added.sizes().equals(sizes) || added.scalar_type() != type)))
    return {};
  return PlannedConvolution::apply(as_kernels_take(input, type), weight,
                                   if_defined(as_kernels_take(added, type)), shape);
}

at::Tensor try_convolution(const torch::nn::Conv2dImpl& layer, const at::Tensor& input,
                           const at::Tensor& added) {
  if (!training_on_gpu || layer.bias.defined()) return {};
  const auto& options = layer.options;
  return try_convolution(shape_of(input, layer.weight, options.stride(),
                                  std::get<torch::ExpandingArray<2>>(options.padding()),
                                  options.dilation(), options.groups()),
                         input, layer.weight, added);
}

kernels::ConvolutionShape shape_of(const at::Tensor& input, const at::Tensor& weight,
                                   at::IntArrayRef stride, at::IntArrayRef padding,
                                   at::IntArrayRef dilation, int64_t groups) {
  const auto pair = [](at::IntArrayRef values) {
    return kernels::Pair{values.front(), values.back()};
  };
  kernels::ConvolutionShape shape{.input = {input.size(1), input.size(2), input.size(3)},
                                  .output = {weight.size(0)},
                                  .kernel = {weight.size(2), weight.size(3)},
                                  .stride = pair(stride),
                                  .dilation = pair(dilation),
                                  .pad_before = pair(padding),
                                  .pad_after = pair(padding),
                                  .groups = groups};
  for (const size_t axis : {0, 1}) {
    const int64_t room = shape.input[1 + axis] + 2 * shape.pad_before[axis] -
                         shape.dilation[axis] * (shape.kernel[axis] - 1);
    shape.output[1 + axis] =
        room < 1 ? 0 : (room - 1) / std::max<int64_t>(1, shape.stride[axis]) + 1;
  }
  return shape;
}

}  // namespace temper::nn::fused
