#include <temper/attacks/pgd.h>
#include <temper/cli/progress.h>
#include <temper/core/notice.h>
#include <temper/dist/stop.h>
#include <temper/io/weights.h>
#include <temper/train/agreement.h>
#include <temper/train/initial_model.h>
#include <temper/train/recipe_reader.h>
#include <temper/train/report.h>
#include <temper/train/training.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <iostream>

namespace temper::train {
namespace {

double seconds_since(std::chrono::steady_clock::time_point then) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - then).count();
}

io::Tensors copy_to_cpu(io::Tensors tensors) {
  for (auto& [key, tensor] : tensors)
    tensor = tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
  return tensors;
}

void restore(const io::Tensors& targets, const io::Tensors& stored, const io::Path& file) {
  for (const auto& [key, tensor] : targets) {
    if (!stored.contains(key) || stored.at(key).sizes() != tensor.sizes())
      refuse(file.string(), " has no '", key, "' of ", shape_text(tensor.sizes()),
             ", which this run needs");
    tensor.copy_(stored.at(key));
  }
}

std::unique_ptr<attacks::Attack> make_examiner(const Recipe& recipe) {
  const auto threat = recipe.threat();
  attacks::PgdOptions options{recipe.evaluation.steps, recipe.evaluation.step_size};
  if (!options.step_size && threat.eps() > 0)
    options.step_size = attacks::evaluation_step_size(threat, options.steps);
  options.stop_at_success = true;
  return std::make_unique<attacks::Pgd>(threat, options);
}

}  // namespace

Training::Training(Recipe recipe, at::Device device, std::shared_ptr<dist::Group> group,
                   Existing existing)
    : recipe_(std::move(recipe)),
      device_(device),
      group_(std::move(group)),
      existing_(existing),
      examiner_(make_examiner(recipe_)) {
  recipe_.output = group_->broadcast_text(recipe_.output);
  folder_ = {io::expand_home(recipe_.output)};
  recipe_.settle_precision(device_);
  load_state();
  splits_ = Splits::read(recipe_);
  const auto fingerprint = splits_.fingerprint();
  const auto resumed = state_.model.empty()
                           ? std::nullopt
                           : std::optional(parse_resolved_recipe(state_.recipe, folder_.state()));
  const auto model = initial_model(recipe_, splits_.train, resumed);
  check_ranks_agree(*group_, recipe_, fingerprint);
  if (!state_.model.empty()) check_resumable(state_, recipe_, fingerprint);
  state_.recipe = recipe_.text();
  state_.data_fingerprint = fingerprint;
  recipe_.threat().check_fits(splits_.train.pixels[0].numel());
  splits_.train = splits_.train.resident_on(device_);
  loader(1, 1).batch(0);  // refuses a crop that is too large
  build_learner(model);
}

void Training::load_state() {
  const auto bytes =
      group_->broadcast_text(group_->leads() ? folder_.state_to_resume(existing_) : "");
  state_digest_ = std::hash<std::string>()(bytes);
  if (!bytes.empty()) state_ = Checkpoint::parse(bytes, folder_.state());
}

void Training::build_learner(const std::shared_ptr<nn::Model>& model) {
  if (!state_.model.empty()) io::load_state(*model, state_.model, folder_.state());
  model->to(device_);
  learner_ = std::make_unique<Learner>(recipe_, model, group_, splits_.train.size());
  if (state_.model.empty()) return;

  learner_->scaler() = state_.scaler;
  restore(learner_->optimizer().state(), state_.optimizer, folder_.state());
  restore(learner_->defense_state(), state_.defense, folder_.state());
  const auto buffers = model->named_buffers();
  for (const auto& [key, by_rank] : state_.rank_buffers)
    buffers[key].copy_(by_rank[group_->rank() % by_rank.size(0)]);
  if (!group_->leads()) state_.losses.zero_();
  if (!group_->leads()) state_.tally = {};
  state_.losses = state_.losses.to(device_);
}

std::string Training::summary() const {
  const auto settings = recipe_.settings();
  const auto word = [&](const char* key) {
    return settings.at(key).substr(1, settings.at(key).size() - 2);
  };
  int64_t weights = 0;
  for (const auto& parameter : learner_->model().parameters()) weights += parameter.numel();
  auto text = fmt::format(
      "{} at {} on {} ({} weights), {} on {}, {} × {} threads\n{}: {} training, {} validation and "
      "{} test images of {}, {} classes\n",
      recipe_.defense.name, recipe_.threat().text(), learner_->model().spec().arch, weights,
      word("precision"), device_.str(), group_->size(), at::get_num_threads(), recipe_.data.name,
      splits_.holdout.kept.numel(), splits_.holdout.held_out.numel(),
      splits_.test ? splits_.test->size() : 0, shape_text(splits_.train.pixels.sizes().slice(1)),
      splits_.train.classes());
  if (group_->size() > 1) {
    text += fmt::format("BatchNorm on {} ranks: sync = {}, buffers = {}\n", group_->size(),
                        recipe_.parallel.sync_batch_norm, word("batch_norm.buffers"));
  }
  text += "run folder: " + folder_.root.string();
  if (!state_.model.empty())
    text += fmt::format(", resuming after {} epochs and {} steps", state_.history.epochs.size(),
                        state_.steps);
  return text + "\n";
}

data::Loader Training::loader(int64_t epoch, int64_t batch_size) const {
  const auto& options = recipe_.data;
  const kernels::CropAndFlip augmentation{options.crop.value_or(0),
                                          options.padding == Recipe::Padding::reflect,
                                          options.flip.value_or(false)};
  return {splits_.train,
          splits_.holdout.kept,
          {batch_size, /*shuffle=*/true, augmentation, static_cast<uint64_t>(recipe_.seed), device_,
           group_->rank(), group_->size()},
          epoch};
}

void Training::rehearse() {
  const auto batches = loader(1, 2 * group_->size());
  learner_->step(batches.batch(0), batches.shard(0), 0);
}

const History& Training::run() {
  auto& history = state_.history;
  std::optional<io::FolderLock> lock;
  if (group_->leads()) {
    lock.emplace(folder_.root);
    if (std::hash<std::string>()(folder_.state_to_resume(existing_)) != state_digest_) {
      refuse(folder_.root.string(), " was written to while this run was starting; start it again");
    }
    if (existing_ == Existing::overwrite) folder_.clear();
    folder_.write_recipe(state_.recipe);
    // A crash may have come between the state and the files that follow from it.
    if (!state_.model.empty()) write_results();
  }
  for (int64_t epoch = std::ssize(history.epochs) + 1; epoch <= recipe_.schedule.epochs; ++epoch) {
    history.best_test = history.last_test = {};
    train_epoch(epoch);
    finish_epoch();
  }
  if (splits_.test && history.last_test.empty()) test();
  return history;
}

void Training::train_epoch(int64_t epoch) {
  const auto batches = loader(epoch, recipe_.data.batch_size);
  const int64_t steps = batches.batches();
  const bool frozen = recipe_.frozen.apply(learner_->model(), epoch);
  if (state_.steps == 0)
    state_.losses = at::zeros({steps}, at::TensorOptions(device_).dtype(at::kDouble));
  cli::ProgressBar bar(group_->leads(),
                       fmt::format("epoch {}/{}{}", epoch, recipe_.schedule.epochs,
                                   frozen ? " (BatchNorm frozen)" : ""),
                       state_.steps * recipe_.data.batch_size, batches.samples(),
                       (recipe_.schedule.epochs - epoch) * batches.samples());
  while (state_.steps < steps) {
    const auto started = Clock::now();
    const int64_t step = state_.steps;
    const auto shard = batches.shard(step);
    // For layers such as dropout, which draw from the global generator.
    at::manual_seed(
        (kernels::Stream(recipe_.seed) / kernels::Purpose::dropout / epoch / step / group_->rank())
            .key());
    const auto loss =
        learner_->step(batches.batch(step), shard, recipe_.schedule.factor(epoch, step, steps));
    state_.losses[step].copy_(loss);
    state_.tally.add(learner_->terms(), step, steps);
    ++state_.steps;
    bar.advance(shard.total, [&] {
      return fmt::format("loss {:.3f}", loss.item<double>() / static_cast<double>(shard.size));
    });

    const auto wishes =
        at::tensor({dist::stop_requested() ? 1 : 0, time_to_save() ? 1 : 0}, at::kInt);
    group_->sum(wishes);
    state_.seconds += seconds_since(started);
    if (wishes[0].item<bool>()) stop();
    if (wishes[1].item<bool>()) save();
  }
}

void Training::finish_epoch() {
  const bool local = recipe_.parallel.buffers == dist::Buffers::local;
  const auto validation =
      measure("validation", learner_->classifier(), splits_.train, splits_.holdout.held_out, local);
  group_->sum(state_.losses);
  const int64_t images = splits_.holdout.kept.numel();
  const double loss = state_.losses.sum().item<double>() / static_cast<double>(images);
  state_.tally.collect(*group_, /*everywhere=*/true);
  if (state_.history.add(
          {loss, state_.seconds, validation, std::exchange(state_.tally, {}).means()},
          learner_->defense().seeks_robustness())) {
    state_.best = copy_to_cpu(learner_->model().state());
  }
  state_.steps = 0;
  state_.seconds = 0;
  state_.losses.zero_();
  learner_->check_finite(*group_);
  if (group_->leads()) std::cerr << epoch_line(recipe_, state_.history, images);
  const auto epoch = std::ssize(state_.history.epochs);
  if (epoch % recipe_.checkpoint.epochs == 0 || epoch == recipe_.schedule.epochs) save();
}

void Training::test() {
  auto& history = state_.history;
  const auto on_test_set = [&](const char* title, const io::Tensors& weights) {
    const auto model = nn::make_model(learner_->model().spec());
    io::load_state(*model, weights, folder_.state());
    model->to(device_);
    // Where ranks keep their own statistics, the saved ones are rank 0's.
    dist::broadcast_together(*group_, model->buffers());
    return measure(title, model, splits_.test.value(), at::arange(splits_.test.value().size()),
                   false);
  };
  const auto best = on_test_set("test, best weights", state_.best);
  const bool same = history.best_epoch == std::ssize(history.epochs);
  history.last_test = same ? best : on_test_set("test, last weights", learner_->model().state());
  history.best_test = best;
  save();
}

Scores Training::measure(const std::string& title, const nn::Classifier& model,
                         const data::Dataset& dataset, const at::Tensor& samples,
                         bool on_each_rank) {
  if (samples.numel() == 0) return {};
  const int64_t ranks = on_each_rank ? 1 : group_->size();
  const data::Loader batches(dataset, samples,
                             {.batch_size = recipe_.evaluation.batch_size * ranks,
                              .device = device_,
                              .rank = group_->rank() % ranks,
                              .ranks = ranks});
  cli::ProgressBar bar(group_->leads(), title, 0, samples.numel());
  const auto parts =
      eval::gather(*group_, eval::score(model, *examiner_, batches, [&](int64_t images) {
        bar.advance(images);
        return !dist::stop_requested();
      }));
  if (eval::total(parts).samples < samples.numel() * group_->size() / ranks) stop();
  return on_each_rank ? parts : Scores{eval::total(parts)};
}

bool Training::time_to_save() const {
  return seconds_since(saved_at_) >= 60 * recipe_.checkpoint.minutes;
}

void Training::save() {
  learner_->check_finite(*group_);
  group_->sum(state_.losses);
  if (!group_->leads()) state_.losses.zero_();
  state_.tally.collect(*group_, /*everywhere=*/false);
  if (recipe_.parallel.buffers == dist::Buffers::local) {
    for (const auto& buffer : learner_->model().named_buffers())
      state_.rank_buffers[buffer.key()] = group_->gather(buffer.value());
  }
  if (group_->leads()) {
    state_.model = learner_->model().state();
    state_.optimizer = learner_->optimizer().state();
    state_.defense = learner_->defense_state();
    state_.scaler = learner_->scaler();
    state_.write(folder_.state());
    write_results();
  }
  saved_at_ = Clock::now();
}

void Training::write_results() const {
  const auto& spec = learner_->model().spec();
  io::save_model(folder_.last(), spec, state_.model, splits_.train.class_names);
  if (!state_.best.empty())
    io::save_model(folder_.best(), spec, state_.best, splits_.train.class_names);
  io::write_atomically(folder_.metrics(), state_.history.metrics());
  io::write_atomically(folder_.report(), report_page(recipe_, state_.history));
}

void Training::stop() {
  save();
  throw cli::Stopped(fmt::format(
      "Stopped after {} epochs and {} steps, and saved; the same command with --resume goes on.",
      state_.history.epochs.size(), state_.steps));
}

}  // namespace temper::train
