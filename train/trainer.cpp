#include <temper/core/generators.h>
#include <temper/core/notice.h>
#include <temper/data/transforms/random_crop.h>
#include <temper/io/weights.h>
#include <temper/train/alarms.h>
#include <temper/train/trainer.h>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

namespace temper::train {
namespace {

template <class Clock>
double seconds_since(std::chrono::time_point<Clock> then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

}  // namespace

Trainer::Trainer(Recipe recipe, const std::shared_ptr<nn::Model>& model, Splits splits,
                 at::Device device, std::shared_ptr<dist::Group> group, Checkpoint start,
                 const io::Path& source)
    : recipe_(std::move(recipe)),
      device_(device),
      group_(std::move(group)),
      splits_(std::move(splits)),
      augmentations_(recipe_.build_augmentations(splits_.train.classes())),
      validator_(recipe_, splits_, device_, group_),
      state_(std::move(start)) {
  recipe_.settle_precision(device_);
  recipe_.threat().check_fits(c10::multiply_integers(splits_.train.image_sizes()));
  if (recipe_.data.resized_crop == 0) splits_.train = splits_.train.resident_on(device_);
  loader(1).batch(0);  // refuses a crop that is too large

  const auto& history = state_.history;
  if (splits_.test) test_fingerprint_ = std::to_string(splits_.test->fingerprint());
  if (!history.last_test.empty() && !splits_.test)
    refuse("cannot resume ", recipe_.output, ": it has been tested, but ", recipe_.data.path,
           " now has no test set");
  if (!history.last_test.empty() && !history.test_fingerprint.empty() &&
      history.test_fingerprint != test_fingerprint_)
    notice("the test set is not the one that this run was tested on, so it is tested again");

  const bool resumes = !state_.model.empty();
  model->to(device_);
  if (resumes) io::load_state(*model, state_.model, source);
  seed_generators(recipe_.seed + uint64_t{1});  // for the initial weights of a defense
  train_step_ = std::make_unique<TrainStep>(recipe_, model, group_, splits_.samples());
  if (!resumes) return;
  train_step_->restore(state_, source);
  // Rank 0 holds the sums of all.
  state_.losses = (group_->leads() ? state_.losses : at::zeros_like(state_.losses)).to(device_);
  if (!group_->leads()) state_.metrics = {};
}

data::Loader Trainer::loader(int64_t batch_size) const {
  const auto& options = recipe_.data;
  const kernels::CropAndFlip augmentation{options.crop.value_or(0),
                                          options.padding == Recipe::Padding::reflect,
                                          options.flip.value_or(false)};
  auto images = splits_.train;
  const auto draws = kernels::RngKey(recipe_.seed) / kernels::Purpose::transforms / epoch();
  if (const auto redrawn = images.images->redrawn(draws.key())) images.images = redrawn;
  if (options.resized_crop > 0) {
    const auto sizes = images.image_sizes();
    const auto side = [&](int axis) {
      return recipe_.phases.in_epoch(epoch(), recipe_.phases.size, sizes[axis]);
    };
    const auto rng = kernels::RngKey(recipe_.seed) / kernels::Purpose::resized_crop / epoch();
    images = data::randomly_cropped(images, {side(1), side(2), options.resized_crop, rng.key()});
  }
  return {images,
          splits_.holdout.kept,
          {batch_size, /*shuffle=*/true, augmentation, static_cast<uint64_t>(recipe_.seed), device_,
           group_->rank(), group_->size(), augmentations_, splits_.extra, options.extra_share},
          epoch()};
}

void Trainer::rehearse() {
  const auto batches = loader(
      std::min(recipe_.batch_size(epoch()), 2 * group_->size() * recipe_.gradients.accumulate));
  train_step_->step(batches.batch(0), batches.shard(0), {recipe_, recipe_.schedule.epochs, 0, 1});
}

bool Trainer::run(Monitor& monitor, Storage& storage, const Callback& callback) {
  const auto callbacks = at::full({1}, callback ? 1 : 0, at::kLong);
  group_->sum(callbacks);
  if (callbacks.item<bool>()) callback_ = callback ? callback : [](const Event&) { return true; };
  monitor_ = &monitor;
  storage_ = &storage;
  const auto before_the_storage_goes = c10::make_scope_exit([&] {
    if (writing_.valid()) writing_.wait();
  });
  const kernels::Autotune only_at_start(false);  // later choices would be lost to a resume
  auto& history = state_.history;
  bool finished = true;
  try {
    if (state_.steps > 0 || !training_is_over(history, recipe_)) choose_plans();
    while (state_.steps > 0 || !training_is_over(history, recipe_)) {
      history.best_test = history.last_test = {};
      train_epoch();
      finish_epoch();
      if (callback_) attend(false);
    }
    if (splits_.test &&
        (history.last_test.empty() || history.test_fingerprint != test_fingerprint_))
      test();
    if (const auto warning = constant_model_warning(history); !warning.empty())
      monitor.warn(warning);
  } catch (const StopRequested&) {
    monitor.end();
    save();
    finished = false;
  }
  finish_writing();
  return finished;
}

std::shared_ptr<nn::Model> Trainer::model_with(const io::Tensors& weights) const {
  auto model = nn::twin_of(train_step_->model());
  io::load_state(*model, weights, recipe_.output);
  model->to(device_);
  model->eval();
  // Where ranks keep their own statistics, the saved ones are rank 0's.
  dist::broadcast_together(*group_, model->buffers());
  return model;
}

void Trainer::choose_plans() {
  if (!kernels::uses_gpu_kernels(device_)) {
    if (!state_.plans.hardware.empty())
      notice(c10::str("this run chose its convolutions on ", state_.plans.hardware,
                      ", and goes on without them; from here on it rounds otherwise than an "
                      "unbroken run would"));
    return;
  }
  if (recipe_.autotune == false) return kernels::use_plans({});
  state_.plans = settle_plans(state_.plans, device_, *group_, *monitor_, [&] {
    const auto twin = nn::twin_of(train_step_->model());
    twin->to(device_);
    const auto batches = loader(recipe_.batch_size(epoch()));
    TrainStep(recipe_, twin, dist::solo(), splits_.samples())
        .step(batches.pending(0), batches.shard(0), {recipe_, epoch(), 0, batches.batches()});
  });
}

int64_t Trainer::steps_taken() const {
  int64_t batches = 0;
  for (int64_t past = 1; past < epoch(); ++past)
    batches += (splits_.holdout.kept.numel() - 1) / recipe_.batch_size(past) + 1;
  return batches * train_step_->defense().replays() + state_.steps;
}

void Trainer::tell_of_step(const at::Tensor& loss, const dist::Shard& shard) {
  auto terms = train_step_->terms();
  terms["train_loss"] = at::stack({loss, at::full_like(loss, shard.size)});
  MetricAccumulator of_step;
  of_step.add(terms, 0, 1);
  of_step.collect(*group_, /*everywhere=*/true);
  asked_to_stop_ |=
      !callback_({Event::Kind::step, epoch(), steps_taken(), of_step.means(), train_step_->live()});
}

void Trainer::tell_of_epoch(const EpochRecord& record) {
  auto metrics = record.terms;
  metrics["train_loss"] = record.train_loss;
  metrics["seconds"] = record.seconds;
  if (!record.validation.empty()) {
    metrics["clean_accuracy"] = record.validation.front().clean_share();
    metrics["robust_accuracy"] = record.validation.front().robust_share();
  }
  asked_to_stop_ |= !callback_({Event::Kind::epoch, epoch() - 1, steps_taken(), metrics, result()});
}

void Trainer::train_epoch() {
  const int64_t batch_size = recipe_.batch_size(epoch());
  const auto batches = loader(batch_size);
  const int64_t replays = train_step_->defense().replays();
  const int64_t steps = batches.batches() * replays;
  const int64_t images = batches.samples() * replays;
  const bool frozen = recipe_.frozen.apply(train_step_->model(), epoch());
  if (state_.steps == 0)
    state_.losses = at::zeros({steps}, at::TensorOptions(device_).dtype(at::kDouble));
  monitor_->begin(fmt::format("epoch {}/{}{}", epoch(), recipe_.schedule.epochs,
                              frozen ? " (BatchNorm frozen)" : ""),
                  state_.steps * batch_size, images, (recipe_.schedule.epochs - epoch()) * images);

  train_step_->replays().recheck();  // a defense that reads the epoch on the host shows now
  while (state_.steps < steps) {
    const auto started = Clock::now();
    const int64_t step = state_.steps;
    const auto shard = batches.shard(step / replays);
    // For layers such as dropout, which draw from the global generator.
    seed_generators((kernels::RngKey(recipe_.seed) / kernels::Purpose::dropout / epoch() / step /
                     group_->rank())
                        .key());
    ScheduleState now(recipe_, epoch(), step, steps);
    now.steps_taken = steps_taken();
    const auto loss = train_step_->step(batches.pending(step / replays), shard, now);
    state_.losses[step].copy_(loss);
    state_.metrics.add(train_step_->terms(), step, steps);
    ++state_.steps;
    monitor_->advance(std::min(images, state_.steps * batch_size), [&] {
      return fmt::format("loss {:.3f}", loss.item<double>() / static_cast<double>(shard.size));
    });
    constexpr int64_t kStepsBetweenWaitsForGpu = 50;
    const bool looks =
        device_.is_cpu() || state_.steps == steps || state_.steps % kStepsBetweenWaitsForGpu == 0;
    const bool spoiled = looks && !state_.losses.isfinite().all().item<bool>();
    state_.seconds += seconds_since(started);
    if (callback_) tell_of_step(loss, shard);
    attend(spoiled);
  }
  monitor_->end();
}

void Trainer::attend(bool loss_is_not_finite) {
  const std::array<int, 3> own{loss_is_not_finite, !monitor_->proceed() || asked_to_stop_,
                               seconds_since(saved_at_) >= 60 * recipe_.checkpoint.minutes};
  const auto due = at::tensor(at::ArrayRef(own), at::kInt);
  group_->sum(due);
  if (due[0].item<bool>()) name_non_finite_loss();
  if (due[1].item<bool>()) throw StopRequested();
  if (due[2].item<bool>()) save();
}

void Trainer::finish_epoch() {
  check_finite();
  auto& history = state_.history;
  const auto validation = or_stop(validator_.validate(train_step_->result_classifier(), *monitor_));
  group_->sum(state_.losses);
  const int64_t images = splits_.holdout.kept.numel() * train_step_->defense().replays();
  const double loss = state_.losses.sum().item<double>() / static_cast<double>(images);
  state_.metrics.collect(*group_, /*everywhere=*/true);
  const EpochRecord record{loss, state_.seconds, validation,
                           std::exchange(state_.metrics, {}).means(),
                           seconds_since(std::chrono::system_clock::time_point())};
  if (history.add(record, train_step_->defense().seeks_robustness()))
    state_.best = copy_to_cpu(train_step_->result()->state());
  state_.steps = 0;
  state_.seconds = 0;
  state_.losses.zero_();

  const auto ended = std::ssize(history.epochs);
  train_step_->optimizer().end_epoch(loss,
                                     validation.empty() ? NAN : validation.front().robust_share());
  storage_->note_ranks();
  if (group_->leads()) storage_->epoch_ended(history, images);
  for (const Alarm& alarm : alarms_in(history, recipe_)) {
    if (alarm.epoch == ended)
      monitor_->warn(alarm.text + (alarm.stops(recipe_.stop) ? "; stopping" : ""));
  }
  if (callback_) tell_of_epoch(record);
  if (ended % recipe_.checkpoint.epochs == 0 || training_is_over(history, recipe_)) return save();
  finish_writing();
  if (group_->leads()) storage_->log(history);
}

void Trainer::test() {
  auto& history = state_.history;
  const auto best =
      or_stop(validator_.test("test, best weights", model_with(state_.best), *monitor_));
  const bool same = history.best_epoch == std::ssize(history.epochs);
  history.last_test = same ? best
                           : or_stop(validator_.test("test, last weights",
                                                     model_with(result()->state()), *monitor_));
  history.best_test = best;
  history.test_fingerprint = test_fingerprint_;
  save();
}

Scores Trainer::or_stop(const std::optional<Scores>& scores) {
  if (!scores) throw StopRequested();
  return *scores;
}

void Trainer::name_non_finite_loss() {
  if (std::exchange(epoch_of_non_finite_loss_, epoch()) == epoch()) return;
  const auto losses = state_.losses.clone();
  group_->sum(losses);
  const auto cause = fmt::format("the loss was not finite in step {} of epoch {}",
                                 rows_where(~losses.isfinite())[0].item<int64_t>() + 1, epoch());
  if (!train_step_->is_finite()) give_up("training has diverged: " + cause);
  if (recipe_.stop.non_finite_loss) give_up(cause);
  monitor_->warn(cause + ", but the weights still are");
}

void Trainer::check_finite() {
  if (!train_step_->is_finite())
    give_up(fmt::format(
        "training has diverged: the weights are no longer finite after step {} of epoch {}",
        state_.steps, epoch()));
}

void Trainer::give_up(const std::string& cause) {
  finish_writing();
  if (group_->leads() && !state_.best.empty()) storage_->save_best(state_.best);
  group_->barrier();
  const auto best = state_.history.best_epoch;
  throw std::runtime_error(fmt::format(
      "{}; these weights were not saved{}. Try a lower optimizer.lr, or optimizer.clip_norm", cause,
      best > 0 ? fmt::format(", and the best are those of epoch {}", best) : ""));
}

void Trainer::save() {
  check_finite();
  group_->sum(state_.losses);
  if (!group_->leads()) state_.losses.zero_();
  state_.metrics.collect(*group_, /*everywhere=*/false);
  train_step_->store(state_);
  finish_writing();
  if (group_->leads()) {
    const auto last = train_step_->result()->state();
    if (device_.is_cpu()) {
      storage_->save(state_, last);
    } else {
      writing_ = std::async(std::launch::async, &Storage::save, storage_, state_.copy_on_cpu(),
                            copy_to_cpu(last));
    }
  }
  saved_at_ = Clock::now();
}

void Trainer::finish_writing() {
  if (writing_.valid()) writing_.get();
}

}  // namespace temper::train
