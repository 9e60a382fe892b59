#include <temper/nn/guard.h>
#include <temper/nn/models/network_model.h>
#include <temper/nn/sync_batch_norm.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace temper::nn {
namespace {

/// Stands for one of a network's submodules among libtorch's, and holds the same tensors.
struct MirroredLayer final : torch::nn::Module, dist::Synchronisable {
  void train(bool on) override {
    if (set_training) set_training(on);
    Module::train(on);
  }
  void synchronise(std::shared_ptr<dist::Group> group) override { has_group = group != nullptr; }
  bool synchronised() const override { return has_group; }

  std::function<void(bool)> set_training;
  bool has_group = false;
};

}  // namespace

NetworkModel::NetworkModel(ModelSpec spec, Factory factory, bool follows_mode)
    : Model(std::move(spec)),
      factory_(std::move(factory)),
      follows_mode_(follows_mode),
      network_(factory_()) {
  for (const auto& layer : network_->submodules()) layer.set_training(follows_mode);
  for (const auto& layer : layers()) {
    torch::nn::Module* mirror = this;
    for (auto name : layer.name.empty() ? std::vector<std::string>() : split(layer.name, '.')) {
      if (mirror == this && name == "normaliser") name += '_';  // the base class has one too
      const auto children = mirror->named_children();
      const auto* known = children.find(name);
      mirror = known ? known->get()
                     : mirror->register_module(name, std::make_shared<MirroredLayer>()).get();
    }
    if (auto* own = mirror->as<MirroredLayer>()) own->set_training = layer.set_training;
    if (mirror == this) set_training_ = layer.set_training;
    for (const auto& [name, tensor] : layer.parameters)
      mirror->register_parameter(name, tensor, tensor.is_floating_point());
    for (const auto& [name, tensor] : layer.buffers) mirror->register_buffer(name, tensor);
  }
}

void NetworkModel::train(bool on) {
  if (set_training_) set_training_(on);
  Model::train(on);
}

Submodules NetworkModel::layers() const {
  auto all = network_->submodules();
  for (auto& layer : all) {
    if (!follows_mode_) layer.set_training = [](bool /*on*/) {};
  }
  return all;
}

Submodules NetworkModel::submodules() {
  auto all = layers();
  all.insert(all.begin(), {"", [this] { return is_training(); }, [this](bool on) { train(on); }});
  all.push_back(submodules_of(*named_children()["normaliser"]).front());
  all.back().name = "normaliser";
  return all;
}

std::map<std::string, at::Tensor> NetworkModel::state() const {
  auto tensors = network_->state();
  if (spec().program.defined()) tensors["program"] = spec().program;
  return tensors;
}

Interceptor NetworkModel::watch_batch_norm(bool padded) const {
  return Interceptor([this, padded](const c10::OperatorHandle& op, Interceptor::Stack& stack) {
    op.schema().name() == "aten::batch_norm" ? run_batch_norm(op, stack, padded)
                                             : op.callBoxed(stack);
  });
}

at::Tensor NetworkModel::logits(const at::Tensor& normalised) {
  // A rank without samples still needs a graph to every weight, and few networks take no samples.
  const bool empty = normalised.size(0) == 0;
  const auto watch = watch_batch_norm(empty);
  if (!empty) return network_->forward(normalised);
  return network_->forward(at::constant_pad_nd(normalised, {0, 0, 0, 0, 0, 0, 0, 1}))
      .slice(0, 0, 0);
}

void NetworkModel::run_batch_norm(const c10::OperatorHandle& op, Interceptor::Stack& stack,
                                  bool padded) const {
  const auto argument = [&](const char* name) { return Interceptor::argument(op, stack, name); };
  const auto tensor = [&](const char* name) {
    return argument(name)->toOptional<at::Tensor>().value_or(at::Tensor());
  };
  if (momentum_) *argument("momentum") = *momentum_;
  const bool together = argument("training")->toBool() && is_training() && group_ &&
                        group_->size() > 1 && !BnStateGuard::active();
  if (!together && padded && tensor("running_mean").defined()) *argument("training") = false;
  if (!together && argument("training")->toBool() &&
      tensor("input").numel() == tensor("input").size(1))
    refuse("BatchNorm got one value for each channel, which has no variance; use a larger batch");
  if (!together) return op.callBoxed(stack);
  const auto input = tensor("input");
  const auto own = padded ? input.slice(0, 0, 0) : input;
  auto output = sync_batch_norm(own, tensor("weight"), tensor("bias"),
                                {group_, tensor("running_mean"), tensor("running_var"),
                                 argument("momentum")->toDouble(), argument("eps")->toDouble()});
  stack.resize(stack.size() - op.schema().arguments().size());
  stack.emplace_back(padded ? at::cat({output, input}) : output);
}

}  // namespace temper::nn
