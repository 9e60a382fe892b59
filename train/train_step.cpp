#include <temper/attacks/memo.h>
#include <temper/core/notice.h>
#include <temper/train/defense_state.h>
#include <temper/train/train_step.h>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <ranges>

namespace temper::train {
namespace {

NamedTensors parameters_by_name(const torch::nn::Module& model) {
  const auto pairs = model.named_parameters().pairs();
  return {pairs.begin(), pairs.end()};
}

/// In a checkpoint, the key of what an optimizer or a defense has saved as bytes.
constexpr const char* kSavedBytes = "/saved";

void add_bytes(io::Tensors& tensors, const std::string& bytes) {
  if (bytes.empty()) return;
  tensors[kSavedBytes] =
      at::tensor(at::ArrayRef(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
}

std::string bytes_in(const io::Tensors& tensors) {
  if (!tensors.contains(kSavedBytes)) return {};
  const auto& bytes = tensors.at(kSavedBytes);
  return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
}

std::vector<at::Tensor> tensors_in(const NamedTensors& named) {
  const auto tensors = std::views::values(named);
  return {tensors.begin(), tensors.end()};
}

std::vector<at::Tensor> parameters_and_state(const defenses::Defense& defense) {
  auto all = tensors_in(defense.parameters());
  for (const auto& item : defense.kept_state()) all.push_back(item.second.tensor);
  return all;
}

void copy_stored(const io::Tensors& targets, const io::Tensors& stored, const io::Path& file) {
  for (const auto& [key, tensor] : targets) {
    if (!stored.contains(key) || stored.at(key).sizes() != tensor.sizes())
      refuse(file.string(), " has no '", key, "' of ", shape_text(tensor.sizes()),
             ", which this run needs");
    tensor.copy_(stored.at(key));
  }
}

dist::DataParallelOptions allowing(Capture capture, dist::DataParallelOptions options) {
  options.overlaps = capture == Capture::nothing;
  return options;
}

}  // namespace

std::shared_ptr<defenses::Defense> prepared_defense(const Recipe& recipe, const nn::Model& model,
                                                    int64_t samples) {
  const auto& spec = model.spec();
  const auto& sizes = recipe.phases.batch_size;
  const int64_t largest_batch = sizes.empty() ? recipe.data.batch_size : std::ranges::max(sizes);
  if (model.parameters().empty()) refuse("the model has no parameter to train");
  auto defense = recipe.build_defense();
  defense->prepare({samples,
                    spec.classes,
                    recipe.schedule.epochs,
                    {largest_batch, spec.channels, spec.height, spec.width},
                    model.parameters().front().options()});
  return defense;
}

NamedTensors trained_parameters(const nn::Model& model, const defenses::Defense& defense) {
  auto all = parameters_by_name(model);
  for (const auto& [name, parameter] : defense.parameters()) all["defense/" + name] = parameter;
  return all;
}

TrainStep::TrainStep(const Recipe& recipe, std::shared_ptr<nn::Model> model,
                     const std::shared_ptr<dist::Group>& group, int64_t samples)
    : recipe_(recipe),
      model_(std::move(model)),
      classifier_(nn::Classifier(model_).for_training()),
      parameters_(model_->parameters()),
      scales_loss_(recipe.training_precision() == nn::Precision::fp16),
      defense_(prepared_defense(recipe, *model_, samples)),
      optimizer_(recipe.optimizer.blueprint.build(trained_parameters(*model_, *defense_))),
      capture_(choose_capture(recipe, *model_, *defense_, *optimizer_, group->size())),
      parallel_(model_, group, allowing(capture_, recipe.parallel),
                parameters_and_state(*defense_)),
      group_(group),
      captured_(model_, [this] { return captured_state(); }) {
  model_->train();
  configure_batch_norm();
  if (recipe.averaging.decay > 0) average_.emplace(model_);
  for (const auto& item : defense_->parameters()) parameters_.push_back(item.second);
}

void TrainStep::configure_batch_norm() {
  if (recipe_.statistics_momentum) model_->set_batch_norm_momentum(*recipe_.statistics_momentum);
  for (const auto& layer : model_->submodules()) {
    if (!layer.is_batch_norm || recipe_.gradients.decay_batch_norm) continue;
    for (const auto& item : layer.parameters) optimizer_->exempt_from_decay(item.second);
  }
}

at::Tensor TrainStep::step(const nn::PendingBatch& batch, const dist::Shard& shard,
                           const ScheduleState& now) {
  defense_->begin_step(now.steps_taken);
  const auto device = parameters_.front().device();
  const auto sent = kernels::uses_gpu_kernels(device) ? now.sent_to(device, scaler_.scale) : now;
  const auto work = [this, shard](const nn::Batch& made, const ScheduleState& present) {
    return whole_step(made, shard, present);
  };
  auto results = capture_ == Capture::step
                     ? captured_.run(batch, shard, sent, defense_->backward_passes(now.epoch), work)
                     : work(batch.make(batch.inputs), sent);
  terms_ = std::move(results.terms);
  return results.loss;
}

StepResults TrainStep::whole_step(nn::Batch batch, const dist::Shard& shard,
                                  const ScheduleState& now) {
  batch.smoothing = recipe_.data.label_smoothing;
  if (now.radius < 1) {
    batch.radii = at::full_like(batch.labels, recipe_.threat().eps(), at::kDouble);
    now.on_device.defined() ? batch.radii.mul_(now.on_device[ScheduleState::kRadius])
                            : batch.radii.mul_(now.radius);
  }

  const StateBefore kept(*defense_, batch);
  const bool repeats = defense_->backward_passes(now.epoch) > 1;
  std::function<void()> undo_passes = [&] { kept.restore(); };
  if (scales_loss_ || repeats || optimizer_->takes_closure()) undo_passes = way_back(batch);
  std::optional<attacks::Memo> same_examples;
  if (optimizer_->takes_closure()) same_examples.emplace();

  StepResults results;
  const auto closure = [&](bool anew) {
    auto sum = results.loss.clone();
    if (anew) {
      if (scales_loss_ || repeats)
        refuse("this optimizer computes the loss again, which cannot go with fp16 or AWP");
      // Only the first pass counts for the running statistics.
      model_->settle_state();
      const auto after_first_pass = way_back(batch);
      undo_passes();
      same_examples.value().rewind();
      const at::AutoGradMode with_grad(true);
      sum = differentiate(batch, shard, now).loss;
      after_first_pass();
      clip_gradients();
    }
    group_->sum(sum);
    return sum / shard.total;
  };
  const auto update = [&] {
    // An overflow in the forward pass has reached the running statistics too.
    if (scales_loss_ && !scaler_.unscale(parameters_)) return undo_passes();
    clip_gradients();
    optimizer_->takes_closure() ? optimizer_->step_with(now, closure) : optimizer_->step(now);
  };
  defense_->take_step({now.epoch, parameters_, [&] { results = differentiate(batch, shard, now); },
                       undo_passes, update});

  model_->settle_state();
  parallel_.reconcile_buffers();
  kept.share(*group_, shard);
  if (average_) average_->update(now);
  return results;
}

std::function<void()> TrainStep::way_back(const nn::Batch& batch) {
  std::vector<std::pair<at::Tensor, at::Tensor>> buffers;
  for (const auto& buffer : model_->buffers()) buffers.emplace_back(buffer, buffer.clone());
  return [this, buffers, kept = StateBefore(*defense_, batch)] {
    model_->settle_state();
    for (const auto& [buffer, before] : buffers) buffer.copy_(before);
    kept.restore();
  };
}

StepResults TrainStep::differentiate(const nn::Batch& batch, const dist::Shard& shard,
                                     const ScheduleState& now) {
  if (capture_ != Capture::gradients) return take_passes(batch, shard, now);
  const auto with_gradients = [this, shard](const nn::Batch& made, const ScheduleState& present) {
    auto results = take_passes(made, shard, present);
    for (const auto& parameter : parameters_) results.gradients.push_back(parameter.grad());
    return results;
  };
  auto results = captured_.run(nn::PendingBatch::of(batch), shard, now, 1, with_gradients);
  for (size_t i = 0; i < parameters_.size(); ++i)
    parameters_[i].mutable_grad() = results.gradients[i];
  parallel_.reduce(shard.size);
  return results;
}

StepResults TrainStep::take_passes(const nn::Batch& batch, const dist::Shard& shard,
                                   const ScheduleState& now) {
  // Synchronised layers need as many passes on every rank, and rank 0's shard is the largest.
  const int64_t most = recipe_.parallel.sync_batch_norm
                           ? dist::shard(shard.total, 0, group_->size()).size
                           : shard.size;
  const int64_t passes = std::clamp<int64_t>(most, 1, recipe_.gradients.accumulate);
  for (auto& parameter : parameters_) parameter.mutable_grad().reset();
  NamedTensors terms;
  auto sum = at::zeros({}, batch.images.options().dtype(at::kDouble));
  for (int64_t pass = 0; pass < passes; ++pass) {
    const auto within = dist::shard(shard.size, pass, passes);
    const dist::Shard part{shard.begin + within.begin, within.size, shard.total};
    auto samples =
        passes == 1 ? batch
                    : batch.select(at::arange(within.size, batch.labels.options()) + within.begin);
    samples.position = part.begin;
    const auto frozen = part.size == 1 ? layers_to_freeze_for(samples.images) : Submodules();
    for (const auto& layer : frozen) layer.set_training(false);
    const auto thaw = c10::make_scope_exit([&] {
      for (const auto& layer : frozen) layer.set_training(true);
    });
    const auto loss = [&] {
      const nn::Autocast mixed(batch.images.device(), recipe_.training_precision());
      return defense_->loss(classifier_, samples);
    }();
    auto scaled = loss;
    if (scales_loss_) {
      scaled = now.on_device.defined()
                   ? loss * now.on_device[ScheduleState::kLossScale].to(loss.dtype())
                   : loss * scaler_.scale;
    }
    pass + 1 < passes || capture_ != Capture::nothing ? parallel_.accumulate(scaled, part)
                                                      : parallel_.backward(scaled, part);

    defense_->settle_state();
    const auto logged = defense_->take_terms();
    if (part.size == 0) continue;  // its means are NaN
    sum += loss.detach().to(at::kDouble) * part.size;
    for (const auto& [name, mean] : logged) {
      const auto more = at::stack({mean, at::ones_like(mean)}) * part.size;
      terms[name] = terms.contains(name) ? terms[name] + more : more;
    }
  }
  return {sum, terms};
}

Submodules TrainStep::layers_to_freeze_for(const at::Tensor& image) {
  auto layers = model_->submodules();
  std::erase_if(
      layers, [](const Submodule& layer) { return !layer.is_batch_norm || !layer.is_training(); });
  if (layers.empty() || (recipe_.parallel.sync_batch_norm && group_->size() > 1)) return {};
  if (!trains_on_one_image_) {
    try {
      attacks::AttackedModel(classifier_.plain(), image,
                             {nn::Statistics::batch, /*fast_path=*/false})
          .logits(image);
      trains_on_one_image_ = true;
    } catch (const std::exception&) {  // any other cause comes again in the pass
      trains_on_one_image_ = false;
      notice(
          "one image alone gives this model's BatchNorm no variance, so such a batch trains with "
          "the running statistics");
    }
  }
  return *trains_on_one_image_ ? Submodules() : layers;
}

kernels::TensorVector TrainStep::captured_state() const {
  auto state = model_->buffers();
  const auto add = [&](const NamedTensors& more) {
    for (const auto& item : more) state.push_back(item.second);
  };
  add(defense_state());
  if (capture_ == Capture::gradients) return state;
  add(parameters_by_name(*model_));
  add(optimizer_->state());
  if (average_) add(average_->state());
  return state;
}

void TrainStep::clip_gradients() const {
  if (!recipe_.gradients.clip_norm) return;
  std::vector<at::Tensor> gradients;
  for (const auto& parameter : parameters_) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  const auto length = at::stack(at::_foreach_norm(gradients)).norm();
  at::_foreach_mul_(gradients, (*recipe_.gradients.clip_norm / (length + 1e-6)).clamp_max(1));
}

NamedTensors TrainStep::defense_state() const {
  NamedTensors state;
  for (const auto& [name, kept] : defense_->kept_state()) state[name] = kept.tensor.detach();
  for (const auto& [name, parameter] : defense_->parameters()) state[name] = parameter.detach();
  return state;
}

bool TrainStep::is_finite() const {
  const auto spoiled = at::zeros({1}, parameters_.front().options().dtype(at::kLong));
  for (const auto& tensors : {trained_parameters(*model_, *defense_), optimizer_->state()}) {
    for (const auto& [key, tensor] : tensors) {
      if (tensor.is_floating_point()) spoiled.add_(tensor.isfinite().all().logical_not());
    }
  }
  // A mask or a bound may be infinite, but a statistic may not.
  for (const auto& buffer : model_->named_buffers()) {
    const bool is_statistic = buffer.key().find("running_") != std::string::npos;
    if (buffer->is_floating_point())
      spoiled.add_((is_statistic ? ~buffer->isfinite() : buffer->isnan()).any());
  }
  const auto anywhere = spoiled.cpu();
  group_->sum(anywhere);
  return !anywhere.item<bool>();
}

void TrainStep::store(Checkpoint& state) const {
  if (recipe_.parallel.buffers == dist::Buffers::local) {
    for (const auto& buffer : model_->named_buffers())
      state.rank_buffers[buffer.key()] = group_->gather(buffer.value());
  }
  state.model = model_->state();
  state.optimizer = optimizer_->state();
  state.defense = defense_state();
  add_bytes(state.optimizer, optimizer_->save());
  add_bytes(state.defense, defense_->save());
  state.scaler = scaler_;
  if (average_) state.average = average_->state();
}

void TrainStep::restore(const Checkpoint& state, const io::Path& file) {
  scaler_ = state.scaler;
  copy_stored(optimizer_->state(), state.optimizer, file);
  copy_stored(defense_state(), state.defense, file);
  optimizer_->load(bytes_in(state.optimizer));
  defense_->load(bytes_in(state.defense));
  if (average_) copy_stored(average_->state(), state.average, file);
  const auto buffers = model_->named_buffers();
  for (const auto& [key, by_rank] : state.rank_buffers)
    buffers[key].copy_(by_rank[group_->rank() % by_rank.size(0)]);
}

}  // namespace temper::train
