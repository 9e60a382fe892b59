#include <temper/train/defense_state.h>
#include <temper/train/learner.h>

#include <ATen/ATen.h>

namespace temper::train {
namespace {

NamedTensors parameters_by_name(const torch::nn::Module& model) {
  const auto pairs = model.named_parameters().pairs();
  return {pairs.begin(), pairs.end()};
}

}  // namespace

Learner::Learner(const Recipe& recipe, std::shared_ptr<nn::Model> model,
                 const std::shared_ptr<dist::Group>& group, int64_t samples)
    : model_(std::move(model)),
      classifier_(nn::Classifier(model_).for_training()),
      parameters_(model_->parameters()),
      precision_(recipe.training_precision()),
      defense_(recipe.defense.blueprint.build(recipe.attack.blueprint.build(recipe.threat()))),
      optimizer_(recipe.optimizer.blueprint.build(parameters_by_name(*model_))),
      parallel_(model_, group, recipe.parallel),
      group_(group) {
  model_->train();
  const auto& spec = model_->spec();
  defense_->prepare({samples,
                     spec.classes,
                     recipe.schedule.epochs,
                     {recipe.data.batch_size, spec.channels, spec.height, spec.width},
                     parameters_.front().options()});
}

NamedTensors Learner::defense_state() const {
  NamedTensors state;
  for (const auto& [name, kept] : defense_->kept_state()) state[name] = kept.tensor.detach();
  return state;
}

at::Tensor Learner::step(const nn::Batch& batch, const dist::Shard& shard, double rate_factor) {
  const bool scaled = precision_ == nn::Precision::fp16;
  const auto buffers = scaled ? model_->buffers() : std::vector<at::Tensor>();
  std::vector<at::Tensor> before;
  std::ranges::transform(buffers, std::back_inserter(before),
                         [](const auto& buffer) { return buffer.clone(); });

  const StateBefore kept(*defense_, batch);
  model_->zero_grad();
  const auto loss = [&] {
    const nn::Autocast mixed(batch.images.device(), precision_);
    return defense_->loss(classifier_, batch);
  }();
  parallel_.backward(scaled ? loss * scaler_.scale : loss, shard);
  if (!scaled || scaler_.unscale(parameters_)) {
    optimizer_->step(rate_factor);
  } else {  // an overflow in the forward pass has reached the running statistics too
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i].copy_(before[i]);
  }
  parallel_.reconcile_buffers();
  kept.share(*group_, shard);
  terms_ = defense_->take_terms();
  if (shard.size == 0) terms_.clear();
  for (auto& [name, term] : terms_) term = at::stack({term, at::ones_like(term)}) * shard.size;
  const auto mean = loss.detach().to(at::kDouble);
  return shard.size == 0 ? at::zeros_like(mean) : mean * shard.size;
}

void Learner::check_finite(dist::Group& group) const {
  std::vector<at::Tensor> finite;
  for (const auto& [key, tensor] : model_->state()) finite.push_back(tensor.isfinite().all());
  const auto spoiled = at::stack(finite).logical_not().sum().cpu();
  group.sum(spoiled);
  if (!spoiled.item<bool>()) return;
  throw std::runtime_error(
      "training has diverged: the weights are no longer finite, and were not saved; try a lower "
      "optimizer.lr");
}

}  // namespace temper::train
