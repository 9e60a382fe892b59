#include <temper/kernels/vetting.h>
#include <temper/nn/fused/engine.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

namespace temper::nn::fused {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

std::vector<int64_t> batch_of(int64_t count, const kernels::Extent& extent) {
  return {count, extent[0], extent[1], extent[2]};
}

/// Channels-last maps as a matrix with one row for each sample, and back. Neither copies.
at::Tensor as_rows(const at::Tensor& maps) { return maps.permute({0, 2, 3, 1}).flatten(1); }
at::Tensor as_maps(const at::Tensor& rows, const kernels::Extent& extent) {
  return rows.view({rows.size(0), extent[1], extent[2], extent[0]}).permute({0, 3, 1, 2});
}

}  // namespace

struct Engine::Layer {
  Form form;
  size_t last_reader = 0;
  std::unique_ptr<kernels::Convolution> convolution;
  std::unique_ptr<kernels::Pointwise> pointwise;
  /// The way back to a residual: through the activation, but not the scale.
  std::unique_ptr<kernels::Pointwise> unscaled;
  /// Sums the gradients from this node's readers.
  std::unique_ptr<kernels::Pointwise> adder;
  at::Tensor matrix;
  decltype(Node::unfused) unfused;
  bool scaled = false;
  bool shifted = false;

  bool averages_whole_maps() const {
    const auto& shape = form.shape;
    return shape.kernel == kernels::Pair{shape.input[1], shape.input[2]} &&
           shape.pad_before == kernels::Pair{0, 0};
  }

  at::Tensor forward_unfused(const at::Tensor& input, const at::Tensor& second,
                             Saved* saved) const {
    if (!saved) return unfused(input, second).contiguous(kChannelsLast);
    const at::AutoGradMode with_grad(true);
    saved->operands = {input.detach().requires_grad_()};
    if (second.defined()) saved->operands.push_back(second.detach().requires_grad_());
    saved->kept = unfused(saved->operands.front(), saved->operands.back());
    return saved->kept.detach().contiguous(kChannelsLast);
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& residual, Saved* record) const {
    if (form.op == Op::unfused) return forward_unfused(input, residual, record);
    auto* saved = record ? &record->kept : nullptr;
    const auto& shape = form.shape;
    switch (form.op) {
      case Op::convolution:
        return convolution->forward(input);
      case Op::linear:
        return as_maps(as_rows(input).mm(matrix.t()), shape.output);
      case Op::pointwise:
        return pointwise->forward(input, residual, saved);
      case Op::max_pool: {
        auto [largest, positions] = at::max_pool2d_with_indices(
            input, shape.kernel, shape.stride, shape.pad_before, shape.dilation, form.ceil_mode);
        if (saved) *saved = positions;
        return largest.contiguous(kChannelsLast);
      }
      default:
        return at::avg_pool2d(input, shape.kernel, shape.stride, shape.pad_before)
            .contiguous(kChannelsLast);
    }
  }

  /// For every node but a pointwise or an unfused one.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& saved) const {
    const auto& shape = form.shape;
    if (form.op == Op::convolution) return convolution->backward(gradient);
    if (form.op == Op::linear) return as_maps(as_rows(gradient).mm(matrix), shape.input);
    // Only its sizes and layout are read.
    const auto input =
        at::empty(batch_of(gradient.size(0), shape.input), gradient.options(), kChannelsLast);
    if (form.op == Op::max_pool) {
      return at::max_pool2d_with_indices_backward(gradient, input, shape.kernel, shape.stride,
                                                  shape.pad_before, shape.dilation, form.ceil_mode,
                                                  saved)
          .contiguous(kChannelsLast);
    }
    if (averages_whole_maps()) return input.copy_(gradient / (shape.kernel[0] * shape.kernel[1]));
    return at::avg_pool2d_backward(gradient, input, shape.kernel, shape.stride, shape.pad_before,
                                   false, true, std::nullopt)
        .contiguous(kChannelsLast);
  }
};

Engine::Engine(const Graph& graph, const at::TensorOptions& options, Backend backend)
    : options_(options), stored_(options), backend_(backend), program_(graph.size()) {
  const auto type = options.dtype().toScalarType();
  if (backend == Backend::fastest &&
      (options.device().is_cuda() || kernels::GpuEmulation::active())) {
    layers_ = kernels::gpu_layers(options);
  } else if (backend == Backend::fastest && options.device().is_cpu() &&
             (type == at::kFloat || type == at::kBFloat16)) {
    layers_ = kernels::tuned_cpu_layers(type);
    if (layers_) stored_ = options.dtype(at::kFloat);
  }
  if (!layers_) layers_ = kernels::portable_layers(options);

  int64_t widest = 1;
  for (size_t i = 0; i < graph.size(); ++i) {
    Layer& layer = program_[i];
    const Form& form = layer.form = graph[i];
    layer.scaled = graph[i].scale.defined();
    layer.shifted = graph[i].shift.defined();
    const int64_t channels = form.shape.output[0];
    widest = std::max(widest, c10::multiply_integers(form.shape.output));
    layer.adder = layers_->pointwise(channels, kernels::Activation::none);
    if (form.op == Op::convolution) layer.convolution = layers_->convolution(form.shape);
    if (form.op == Op::pointwise) layer.pointwise = layers_->pointwise(channels, form.activation);
    layer.unfused = graph[i].unfused;
    if (layer.pointwise && form.residual != kNoNode)
      layer.unscaled = layers_->pointwise(channels, form.activation);
    for (const int read : {form.input, form.residual}) {
      if (read != kNoNode) program_[read].last_reader = i;
    }
  }
  block_ = layers_->block_size(widest);
}

Engine::~Engine() = default;

bool Engine::fits(const Graph& graph, const at::TensorOptions& options, Backend backend) const {
  return backend == backend_ && options.device() == options_.device() &&
         options.dtype() == options_.dtype() &&
         std::ranges::equal(graph, program_, [](const Node& node, const Layer& layer) {
           return layer.form == node && layer.scaled == node.scale.defined() &&
                  layer.shifted == node.shift.defined();
         });
}

void Engine::load(const Graph& graph) {
  const at::NoGradGuard constants_only;
  for (size_t i = 0; i < graph.size(); ++i) {
    const Node& node = graph[i];
    Layer& layer = program_[i];
    if (node.op == Op::convolution) layer.convolution->load(node.weight, node.scale);
    if (node.op == Op::pointwise) layer.pointwise->load(node.scale, node.shift);
    if (node.op == Op::linear) {
      // The model flattened channels first; here they come last.
      const auto weight = layer.scaled ? node.weight * node.scale.unsqueeze(1) : node.weight;
      const auto rows = as_rows(weight.reshape(batch_of(weight.size(0), node.shape.input)));
      if (!layer.matrix.defined()) layer.matrix = at::empty(rows.sizes(), stored_);
      layer.matrix.copy_(rows);
    }
  }
}

int64_t Engine::block_size(int64_t samples) const {
  const int64_t blocks = std::max<int64_t>(1, (samples + block_ - 1) / block_);
  return (samples + blocks - 1) / blocks;
}

at::Tensor Engine::forward(const at::Tensor& images, Tape* tape) {
  const at::NoGradGuard by_hand;
  const Autocast as_given(images.device(), Precision::fp32);
  const auto maps = images.reshape(batch_of(images.size(0), program_.front().form.shape.output));
  std::vector<at::Tensor> logits;
  for (const auto& block : maps.split(block_size(maps.size(0)))) {
    auto* saved = tape ? &tape->emplace_back(program_.size()) : nullptr;
    const auto rows = as_rows(forward_block(padded(block), saved)).slice(0, 0, block.size(0));
    logits.push_back(rows.to(images.scalar_type(), /*non_blocking=*/false, /*copy=*/true));
  }
  return at::cat(logits);
}

at::Tensor Engine::backward(const at::Tensor& to_logits, const Tape& tape) {
  const at::NoGradGuard by_hand;
  const Autocast as_given(to_logits.device(), Precision::fp32);
  auto to_images = at::empty(batch_of(to_logits.size(0), program_.front().form.shape.output),
                             to_logits.options());
  const auto sources = to_logits.to(stored_).contiguous().split(block_size(to_logits.size(0)));
  const auto targets = to_images.split(block_size(to_logits.size(0)));
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto pull = padded(as_maps(sources[i], program_.back().form.shape.output));
    targets[i].copy_(backward_block(pull, tape[i]).slice(0, 0, sources[i].size(0)));
  }
  return to_images;
}

at::Tensor Engine::padded(const at::Tensor& block) const {
  const int64_t idle = layers_->padded_size(block.size(0)) - block.size(0);
  return (idle == 0 ? block : at::constant_pad_nd(block, {0, 0, 0, 0, 0, 0, 0, idle}))
      .contiguous(kChannelsLast);
}

bool Engine::runs_with_next(size_t node) const {
  if (program_[node].form.op != Op::convolution || program_[node].last_reader != node + 1)
    return false;
  const Form& next = program_[node + 1].form;
  return next.op == Op::pointwise && std::cmp_not_equal(next.residual, node);
}

bool Engine::runs_with_previous(size_t node) const {
  const Layer& before = program_[node - 1];
  return program_[node].form.op == Op::convolution &&
         std::cmp_equal(program_[node].form.input, node - 1) && before.last_reader == node &&
         before.form.op == Op::pointwise && before.form.residual == kNoNode;
}

at::Tensor Engine::forward_block(const at::Tensor& images, std::vector<Saved>* saved) {
  std::vector<at::Tensor> values(program_.size());
  values[0] = images.to(stored_);
  for (size_t first = 1, last = 0; first < program_.size(); first = last + 1) {
    last = runs_with_next(first) ? first + 1 : first;
    const int input = program_[first].form.input;
    const int residual = program_[last].form.residual;
    const auto added = residual == kNoNode ? at::Tensor() : values[residual];
    auto* kept = saved ? &(*saved)[last] : nullptr;
    values[last] = last == first ? program_[last].forward(values[input], added, kept)
                                 : program_[first].convolution->forward_through(
                                       *program_[last].pointwise, values[input], added,
                                       kept ? &kept->kept : nullptr);
    for (const int read : {input, residual}) {
      if (read != kNoNode && program_[read].last_reader <= last) values[read].reset();
    }
    if (after_node) after_node(program_[first].form, false);
  }
  return values.back();
}

at::Tensor Engine::backward_block(const at::Tensor& to_logits, const std::vector<Saved>& saved) {
  std::vector<at::Tensor> gradients(program_.size());
  const auto add_to = [&](int node, const at::Tensor& gradient) {
    auto& total = gradients[node];
    total = total.defined() ? program_[node].adder->backward(gradient, {}, total) : gradient;
  };
  gradients.back() = to_logits;
  for (size_t i = program_.size() - 1; i > 0; --i) {
    const Layer& layer = program_[i];
    const Form& form = layer.form;
    const auto gradient = std::exchange(gradients[i], {});
    const auto report = c10::make_scope_exit([&] {
      if (after_node) after_node(form, true);
    });
    if (runs_with_previous(i)) {
      const Layer& before = program_[--i];
      auto& total = gradients[before.form.input];
      total =
          layer.convolution->backward_through(*before.pointwise, gradient, saved[i].kept, total);
      continue;
    }
    if (form.op == Op::unfused) {
      const auto flows = torch::autograd::grad({saved[i].kept}, saved[i].operands, {gradient},
                                               /*retain_graph=*/true);
      add_to(form.input, flows[0].contiguous(kChannelsLast));
      if (flows.size() > 1) add_to(form.residual, flows[1].contiguous(kChannelsLast));
      continue;
    }
    if (form.op != Op::pointwise) {
      add_to(form.input, layer.backward(gradient, saved[i].kept));
      continue;
    }
    const bool linear = form.activation == kernels::Activation::none;
    at::Tensor to_sum = linear ? gradient : at::Tensor();
    if (form.residual != kNoNode) {
      if (!linear) to_sum = layer.unscaled->backward(gradient, saved[i].kept, {});
      add_to(form.residual, to_sum);
    }
    if (to_sum.defined() && !layer.scaled) {
      add_to(form.input, to_sum);
    } else {
      gradients[form.input] =
          layer.pointwise->backward(gradient, saved[i].kept, gradients[form.input]);
    }
  }
  return gradients.front();
}

}  // namespace temper::nn::fused
