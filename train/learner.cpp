#include <temper/attacks/memo.h>
#include <temper/defenses/awp.h>
#include <temper/dist/statistics.h>
#include <temper/train/defense_state.h>
#include <temper/train/learner.h>

#include <ATen/ATen.h>

namespace temper::train {
namespace {

NamedTensors parameters_by_name(const torch::nn::Module& model) {
  const auto pairs = model.named_parameters().pairs();
  return {pairs.begin(), pairs.end()};
}

void copy_stored(const io::Tensors& targets, const io::Tensors& stored, const io::Path& file) {
  for (const auto& [key, tensor] : targets) {
    if (!stored.contains(key) || stored.at(key).sizes() != tensor.sizes())
      refuse(file.string(), " has no '", key, "' of ", shape_text(tensor.sizes()),
             ", which this run needs");
    tensor.copy_(stored.at(key));
  }
}

}  // namespace

Learner::Learner(const Recipe& recipe, std::shared_ptr<nn::Model> model,
                 const std::shared_ptr<dist::Group>& group, int64_t samples)
    : recipe_(recipe),
      model_(std::move(model)),
      classifier_(nn::Classifier(model_).for_training()),
      parameters_(model_->parameters()),
      scales_loss_(recipe.training_precision() == nn::Precision::fp16),
      defense_(recipe.build_defense()),
      optimizer_(recipe.optimizer.blueprint.build(parameters_by_name(*model_))),
      parallel_(model_, group, recipe.parallel),
      group_(group) {
  model_->train();
  configure_batch_norm();
  if (recipe.averaging.decay > 0) average_.emplace(model_);
  const auto& spec = model_->spec();
  defense_->prepare({samples,
                     spec.classes,
                     recipe.schedule.epochs,
                     {recipe.data.batch_size, spec.channels, spec.height, spec.width},
                     parameters_.front().options()});
}

void Learner::configure_batch_norm() {
  for (const auto& [name, layer] : model_->named_modules().pairs()) {
    if (!dist::is_batch_norm(*layer)) continue;
    for (const auto& key : layer->named_parameters().keys()) {
      if (!recipe_.gradients.decay_batch_norm) optimizer_->spare(c10::str(name, ".", key));
    }
    const auto set_momentum = [&](auto* known) {
      if (known && recipe_.statistics_momentum)
        known->options.momentum(recipe_.statistics_momentum);
    };
    set_momentum(layer->as<torch::nn::BatchNorm1dImpl>());
    set_momentum(layer->as<torch::nn::BatchNorm2dImpl>());
    set_momentum(layer->as<torch::nn::BatchNorm3dImpl>());
  }
}

at::Tensor Learner::step(nn::Batch batch, const dist::Shard& shard, const Pace& pace) {
  batch.smoothing = recipe_.data.label_smoothing;
  if (pace.radius < 1)
    batch.radii = at::full_like(batch.labels, pace.radius * recipe_.threat().eps(), at::kDouble);

  const StateBefore kept(*defense_, batch);
  std::vector<std::pair<at::Tensor, at::Tensor>> buffers;
  if (scales_loss_ || pace.weight_shift > 0) {
    for (const auto& buffer : model_->buffers()) buffers.emplace_back(buffer, buffer.clone());
  }
  const auto undo_passes = [&] {
    for (const auto& [buffer, before] : buffers) buffer.copy_(before);
    kept.restore();
  };

  std::optional<attacks::Memo> same_images;
  std::optional<defenses::WeightShift> shift;
  if (pace.weight_shift > 0) {
    same_images.emplace();
    differentiate(batch, shard);
    undo_passes();
    shift.emplace(parameters_, pace.weight_shift);
    same_images->rewind();
  }
  auto loss = differentiate(batch, shard);
  if (!scales_loss_ || scaler_.unscale(parameters_)) {
    clip_gradients();
    optimizer_->step(pace);
  } else {
    undo_passes();  // an overflow in the forward pass has reached the running statistics too
  }
  shift.reset();

  parallel_.reconcile_buffers();
  kept.share(*group_, shard);
  if (average_) average_->update(pace.average_decay);
  return loss;
}

at::Tensor Learner::differentiate(const nn::Batch& batch, const dist::Shard& shard) {
  // Synchronised layers need as many passes on every rank, and rank 0's shard is the largest.
  const int64_t most = recipe_.parallel.sync_batch_norm
                           ? dist::shard(shard.total, 0, group_->size()).size
                           : shard.size;
  const int64_t passes = std::clamp<int64_t>(most, 1, recipe_.gradients.accumulate);
  model_->zero_grad();
  terms_.clear();
  auto sum = at::zeros({}, batch.images.options().dtype(at::kDouble));
  for (int64_t pass = 0; pass < passes; ++pass) {
    const auto within = dist::shard(shard.size, pass, passes);
    const dist::Shard part{shard.begin + within.begin, within.size, shard.total};
    auto samples =
        passes == 1 ? batch
                    : batch.select(at::arange(within.size, batch.labels.options()) + within.begin);
    samples.position = part.begin;
    const auto loss = [&] {
      const nn::Autocast mixed(batch.images.device(), recipe_.training_precision());
      return defense_->loss(classifier_, samples);
    }();
    const auto scaled = scales_loss_ ? loss * scaler_.scale : loss;
    pass + 1 < passes ? parallel_.accumulate(scaled, part) : parallel_.backward(scaled, part);

    const auto logged = defense_->take_terms();
    if (part.size == 0) continue;  // its means are NaN
    sum += loss.detach().to(at::kDouble) * part.size;
    for (const auto& [name, mean] : logged) {
      const auto more = at::stack({mean, at::ones_like(mean)}) * part.size;
      terms_[name] = terms_.contains(name) ? terms_[name] + more : more;
    }
  }
  return sum;
}

void Learner::clip_gradients() const {
  if (!recipe_.gradients.clip_norm) return;
  std::vector<at::Tensor> gradients;
  for (const auto& parameter : parameters_) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  const auto length = at::stack(at::_foreach_norm(gradients)).norm();
  at::_foreach_mul_(gradients, (*recipe_.gradients.clip_norm / (length + 1e-6)).clamp_max(1));
}

NamedTensors Learner::defense_state() const {
  NamedTensors state;
  for (const auto& [name, kept] : defense_->kept_state()) state[name] = kept.tensor.detach();
  return state;
}

bool Learner::is_finite() const {
  const auto spoiled = at::zeros({1}, parameters_.front().options().dtype(at::kLong));
  for (const auto& tensors : {model_->state(), optimizer_->state()}) {
    for (const auto& [key, tensor] : tensors) {
      if (tensor.is_floating_point()) spoiled.add_(tensor.isfinite().all().logical_not());
    }
  }
  const auto anywhere = spoiled.cpu();
  group_->sum(anywhere);
  return !anywhere.item<bool>();
}

void Learner::store(Checkpoint& state) const {
  if (recipe_.parallel.buffers == dist::Buffers::local) {
    for (const auto& buffer : model_->named_buffers())
      state.rank_buffers[buffer.key()] = group_->gather(buffer.value());
  }
  state.model = model_->state();
  state.optimizer = optimizer_->state();
  state.defense = defense_state();
  state.scaler = scaler_;
  if (average_) state.average = average_->state();
}

void Learner::restore(const Checkpoint& state, const io::Path& file) {
  scaler_ = state.scaler;
  copy_stored(optimizer_->state(), state.optimizer, file);
  copy_stored(defense_state(), state.defense, file);
  if (average_) copy_stored(average_->state(), state.average, file);
  const auto buffers = model_->named_buffers();
  for (const auto& [key, by_rank] : state.rank_buffers)
    buffers[key].copy_(by_rank[group_->rank() % by_rank.size(0)]);
}

}  // namespace temper::train
