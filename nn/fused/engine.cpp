#include <temper/kernels/cpu/parallel.h>
#include <temper/nn/fused/engine.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

namespace temper::nn::fused {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;
/// In values, which fit into the last level of cache.
constexpr int64_t kSmallTape = int64_t{1} << 22;

/// The images, or their normalisation, if a dense convolution is all that reads them.
int input_layer_of(const Graph& graph) {
  const auto only_reader = [&](int node, Op op) {
    const auto reads = [&](const Form& form) {
      return std::ranges::count(form.operands(), node) > 0;
    };
    return std::ranges::count_if(graph, reads) == 1 && graph[node + 1].input == node &&
           graph[node + 1].op == op && graph[node + 1].residual == kNoNode;
  };
  const int node =
      only_reader(0, Op::pointwise) && graph[1].activation == kernels::Activation::none ? 1 : 0;
  return only_reader(node, Op::convolution) && graph[node + 1].shape.groups == 1 ? node : kNoNode;
}

}  // namespace

Engine::Engine(const Graph& graph, const at::TensorOptions& options, Backend backend)
    : options_(options), stored_(options), backend_(backend), input_layer_(input_layer_of(graph)) {
  for (const Node& node : graph) {
    for (const int read : node.operands()) program_[read].last_reader = program_.size();
    program_.push_back({node, node.scale.defined(), node.shift.defined()});
    has_regions_ = has_regions_ || node.op == Op::region;
    has_statistics_ = has_statistics_ || node.op == Op::statistics;
  }
  make_layers();

  int64_t widest = 1;
  int64_t most_weights = 0;
  for (const Node& node : graph) {
    widest = std::max(widest, c10::multiply_integers(node.shape.output));
    if (node.activation > kernels::Activation::relu || node.op == Op::layer_norm ||
        node.op == Op::gate || node.op == Op::region)
      taped_ += c10::multiply_integers(node.shape.output);
    if (!node.weight.defined()) continue;
    most_weights = std::max(most_weights, node.weight.numel());
    weight_count_ += node.weight.numel();
  }
  block_ = has_statistics_ ? INT_MAX : layers_->block_size(widest);
  thread_block_ = has_statistics_ ? 0 : layers_->thread_block_size(widest, most_weights);
  if (!has_regions_ || has_statistics_ || !options.device().is_cpu()) return;
  // Such models keep much of each sample, and a block of one would be padded to two.
  const int64_t least = std::max(2, at::get_num_threads());
  block_ = std::max(least, std::min(block_, 4 * kSmallTape / taped_));
  if (thread_block_ == 1) thread_block_ = 2;
}

void Engine::make_layers() {
  for (Layer& layer : program_)
    layer = {layer.form, layer.scaled, layer.shifted, layer.last_reader};
  layers_ = nullptr;
  const auto type = options_.dtype().toScalarType();
  if (backend_ == Backend::fastest && kernels::uses_gpu_kernels(options_.device())) {
    layers_ = kernels::gpu_layers(options_);
  } else if (backend_ == Backend::fastest && options_.device().is_cpu() &&
             (type == at::kFloat || type == at::kBFloat16)) {
    layers_ = kernels::tuned_cpu_layers(type);
    if (layers_) stored_ = options_.dtype(at::kFloat);
  }
  if (!layers_) layers_ = kernels::portable_layers(options_);

  const int64_t colours = program_.front().form.shape.output[0];
  if (layers_->padded_channels(colours) == colours) input_layer_ = kNoNode;
  for (Layer& layer : program_) {
    const Form& form = layer.form;
    const int64_t channels = form.shape.output[0];
    layer.backend = layers_.get();
    layer.adder = layers_->pointwise(channels, kernels::Activation::none);
    if (form.op == Op::convolution) {
      auto shape = form.shape;
      if (form.input == input_layer_) shape.input[0] = layers_->padded_channels(colours);
      layer.convolution = layers_->convolution(shape);
    }
    layer.normalises = form.op == Op::pointwise && program_[form.input].form.op == Op::statistics;
    if (form.op == Op::pointwise || form.op == Op::input || form.op == Op::statistics)
      layer.pointwise = layers_->pointwise(channels, form.activation);
    if (layer.pointwise && form.residual != kNoNode)
      layer.unscaled = layers_->pointwise(channels, form.activation);
    if (type == at::kBFloat16) layer.region_precision = Precision::bf16;
    if (type == at::kHalf) layer.region_precision = Precision::fp16;
  }
}

bool Engine::release_memory() {
  constexpr int64_t kManyWeights = int64_t{1} << 21;
  if (!std::exchange(loaded_, false) || weight_count_ < kManyWeights || layers_->loads_in_place())
    return false;
  make_layers();
  return true;
}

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
  for (size_t i = 0; i < graph.size(); ++i)
    program_[i].load(graph[i], stored_, layers_->loads_in_place());
  loaded_ = true;
}

std::vector<std::vector<Engine::Block>> Engine::share_out(int64_t samples) const {
  const int64_t threads = at::get_num_threads();
  const bool apart = thread_block_ > 0 && 2 * samples > threads && !after_node;
  const int64_t workers = apart ? std::min(threads, samples) : 1;
  const int64_t shared_blocks = (samples + block_ - 1) / block_;
  const int64_t size = apart ? thread_block_ : (samples + shared_blocks - 1) / shared_blocks;
  std::vector<std::vector<Block>> shares(workers);
  size_t number = 0;
  for (int64_t worker = 0; worker < workers; ++worker) {
    const int64_t end = samples * (worker + 1) / workers;
    for (int64_t first = samples * worker / workers; first < end; first += size)
      shares[worker].push_back({number++, first, std::min(size, end - first)});
  }
  return shares;
}

int64_t Engine::block_size(int64_t samples) const {
  const auto shares = share_out(samples);
  return std::min(samples, std::ssize(shares) * shares.back().front().count);
}

int64_t Engine::samples_for_one_tape(int64_t samples) const {
  if (!options_.device().is_cpu() || has_statistics_ || samples * taped_ <= kSmallTape)
    return samples;
  const int64_t block = std::max<int64_t>(block_size(samples), 2);
  return std::max<int64_t>(1, kSmallTape / taped_ / block) * block;
}

void Engine::for_each_block(int64_t samples, const std::function<void(const Block&)>& work) const {
  const auto shares = share_out(samples);
  const auto take_share = [&](size_t worker) {
    const at::NoGradGuard by_hand;
    const Autocast as_given(options_.device(), Precision::fp32);
    std::ranges::for_each(shares[worker], work);
  };
  if (shares.size() == 1) return take_share(0);
  std::vector<std::exception_ptr> errors(shares.size());
  kernels::cpu::parallel_for(std::ssize(shares), INT_MAX, [&](int64_t begin, int64_t end) {
    try {
      for (int64_t worker = begin; worker < end; ++worker) take_share(worker);
    } catch (...) {
      errors[begin] = std::current_exception();
    }
  });
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

at::Tensor Engine::forward(const at::Tensor& images, Tape* tape) {
  const int64_t samples = images.size(0);
  const auto maps = images.detach().reshape(batch_of(samples, program_.front().form.shape.output));
  auto logits = at::empty({samples, program_.back().form.shape.output[0]}, images.options());
  if (tape)
    tape->assign(share_out(samples).back().back().number + 1, std::vector<Saved>(program_.size()));
  for_each_block(samples, [&](const Block& block) {
    const auto found = forward_block(padded(maps.narrow(0, block.first, block.count)),
                                     tape ? &(*tape)[block.number] : nullptr);
    logits.narrow(0, block.first, block.count).copy_(as_rows(found).narrow(0, 0, block.count));
  });
  return logits;
}

at::Tensor Engine::backward(const at::Tensor& to_logits, const Tape& tape) {
  const int64_t samples = to_logits.size(0);
  auto to_images =
      at::empty(batch_of(samples, program_.front().form.shape.output), to_logits.options());
  const auto maps =
      from_rows(to_logits.detach().to(stored_).contiguous(), program_.back().form.shape.output);
  for_each_block(samples, [&](const Block& block) {
    backward_block(padded(maps.narrow(0, block.first, block.count)).contiguous(kChannelsLast),
                   tape.at(block.number), to_images.narrow(0, block.first, block.count));
  });
  return to_images;
}

at::Tensor Engine::padded(const at::Tensor& block) const {
  // A region may squeeze away a batch of one.
  const int64_t least = std::max<int64_t>(block.size(0), has_regions_ && !has_statistics_ ? 2 : 1);
  const int64_t idle = layers_->padded_size(least) - block.size(0);
  return idle == 0 ? block : at::constant_pad_nd(block, {0, 0, 0, 0, 0, 0, 0, idle});
}

bool Engine::is_followed_by_pointwise(size_t node) const {
  if (node + 1 == program_.size()) return false;
  const Form& next = program_[node + 1].form;
  return next.op == Op::pointwise && std::cmp_equal(next.input, node) &&
         std::cmp_not_equal(next.residual, node);
}

bool Engine::runs_with_next(size_t node) const {
  return program_[node].form.op == Op::convolution && program_[node].last_reader == node + 1 &&
         is_followed_by_pointwise(node);
}

size_t Engine::end_of_run(size_t first) const {
  const size_t sum = runs_with_next(first) ? first + 1 : first;
  const Layer& layer = program_[sum];
  const bool linear = layer.form.activation == kernels::Activation::none && !layer.scaled;
  const bool goes_on = layers_->fuses_sums() && program_[first].convolution &&
                       (sum == first || linear) && is_followed_by_pointwise(sum) &&
                       program_[sum + 1].form.residual == kNoNode;
  return goes_on ? sum + 1 : sum;
}

bool Engine::runs_with_previous(size_t node, const Gradients& gradients) const {
  const Layer& before = program_[node - 1];
  if (!program_[node].convolution || std::cmp_not_equal(program_[node].form.input, node - 1) ||
      before.form.op != Op::pointwise || std::cmp_equal(node - 1, input_layer_))
    return false;
  if (before.last_reader == node && before.form.residual == kNoNode) return true;
  // One gradient can join in the same pass: before the pointwise node, or after it.
  return layers_->fuses_sums() &&
         (before.form.residual == kNoNode ? !gradients[before.form.input].defined()
                                          : !before.scaled);
}

at::Tensor Engine::forward_block(const at::Tensor& images, std::vector<Saved>* saved) {
  std::vector<at::Tensor> values(program_.size());
  const size_t start = std::max(input_layer_, 0);
  values[start] = input_layer_ == kNoNode ? images.contiguous(kChannelsLast).to(stored_)
                                          : program_[start].pointwise->from_images(images);
  return forward_from(start + 1, values, saved);
}

at::Tensor Engine::forward_from(size_t start, std::vector<at::Tensor>& values,
                                std::vector<Saved>* saved) {
  for (size_t first = start, last = 0; first < program_.size(); first = last + 1) {
    last = end_of_run(first);
    forward_run(first, last, values, saved ? &(*saved)[last] : nullptr);
    for (size_t node = first; node <= last; ++node) {
      for (const int read : program_[node].form.operands()) {
        if (program_[read].last_reader <= last) values[read].reset();
      }
    }
    if (after_node) after_node(program_[first].form, false);
  }
  return values.back();
}

void Engine::forward_run(size_t first, size_t last, std::vector<at::Tensor>& values, Saved* kept) {
  const auto residual_of = [&](size_t node) {
    const int read = program_[node].form.residual;
    return read == kNoNode ? at::Tensor() : values[read];
  };
  const auto& input = values[program_[first].form.input];
  if (last == first) {
    kernels::TensorVector operands;
    for (const int read : program_[last].form.operands()) operands.push_back(values[read]);
    const Layer& layer = program_[last];
    const bool is_statistics = layer.form.op == Op::statistics;
    Saved only_for_now;
    if (is_statistics && !kept) kept = &only_for_now;
    values[last] = layer.forward(operands, kept);
    if (is_statistics) program_[layer.last_reader].use_statistics(*kept);
    return;
  }
  auto& convolution = *program_[first].convolution;
  auto& next = *program_[last].pointwise;
  auto* local_grad = kept ? &kept->kept : nullptr;
  if (last == first + 1 && runs_with_next(first)) {
    values[last] = convolution.forward_through(next, input, residual_of(last), local_grad);
    return;
  }
  const Layer& sum = program_[last - 1];
  const auto both = convolution.forward_through_sum(
      sum.pointwise.get(), residual_of(last - 1), next, input, local_grad, sum.last_reader > last);
  values[last - 1] = both.sum;
  values[last] = both.output;
}

void Engine::backward_block(const at::Tensor& to_logits, const std::vector<Saved>& saved,
                            const at::Tensor& to_images) {
  Gradients gradients(program_.size());
  gradients.back() = to_logits;
  // Another batch may have passed since this one.
  for (const Layer& layer : program_) {
    if (layer.normalises) layer.use_statistics(saved[layer.form.input]);
  }
  const size_t start = std::max(input_layer_, 0);
  for (size_t i = program_.size() - 1; i > start; --i) {
    const Form& form = program_[i].form;
    const auto gradient = std::exchange(gradients[i], {});
    if (!gradient.defined()) continue;  // the model has detached it
    if (runs_with_previous(i, gradients)) {
      backward_pair(i, gradient, saved[i - 1].kept, gradients);
      --i;
    } else {
      backward_node(i, gradient, saved[i], gradients);
    }
    if (after_node) after_node(form, true);
  }
  if (!gradients[start].defined()) throw Unsupported("the model gives no gradient");
  const auto grad = gradients[start].slice(0, 0, to_images.size(0));
  if (input_layer_ != kNoNode) return program_[start].pointwise->to_images(grad, to_images);
  to_images.copy_(grad);
}

void Engine::backward_pair(size_t node, const at::Tensor& gradient, const at::Tensor& local_grad,
                           Gradients& gradients) {
  auto& convolution = *program_[node].convolution;
  const Layer& before = program_[node - 1];
  const auto others = std::exchange(gradients[node - 1], {});
  if (!others.defined() && before.form.residual == kNoNode) {
    auto& total = gradients[before.form.input];
    total = convolution.backward_through(*before.pointwise, gradient, local_grad, total);
    return;
  }
  const auto grad =
      convolution.backward_through_sum(*before.pointwise, gradient, local_grad, others);
  add_to(gradients, before.form.input, grad);
  if (before.form.residual != kNoNode) add_to(gradients, before.form.residual, grad);
}

void Engine::backward_node(size_t node, const at::Tensor& gradient, const Saved& saved,
                           Gradients& gradients) {
  const Layer& layer = program_[node];
  const Form& form = layer.form;
  auto& total = gradients[form.input];
  if (layer.convolution && total.defined() && layers_->fuses_sums()) {
    total = layer.convolution->backward_through(*program_[form.input].adder, gradient, {}, total);
    return;
  }
  if (form.op == Op::layer_norm || form.op == Op::lengths) {
    total = layer.backward_onto(total, gradient, saved);
    return;
  }
  if (form.op != Op::pointwise) {
    const auto operands = form.operands();
    for (size_t i = 0; const auto& grad : layer.backward(gradient, saved))
      add_to(gradients, operands[i++], grad);
    return;
  }
  const bool linear = form.activation == kernels::Activation::none;
  at::Tensor to_sum = linear ? gradient : at::Tensor();
  if (form.residual != kNoNode) {
    if (!linear) to_sum = layer.unscaled->backward(gradient, saved.kept, {});
    add_to(gradients, form.residual, to_sum);
  }
  if (to_sum.defined() && !layer.scaled) return add_to(gradients, form.input, to_sum);
  total = layer.pointwise->backward(gradient, saved.kept, total);
}

void Engine::add_to(Gradients& gradients, int node, const at::Tensor& gradient) {
  if (!gradient.defined()) return;
  auto& total = gradients[node];
  total = total.defined() ? program_[node].adder->backward(gradient, {}, total) : gradient;
}

}  // namespace temper::nn::fused
