#include <temper/apps/config/agreement.h>
#include <temper/apps/config/initial_model.h>
#include <temper/apps/config/recipe_reader.h>
#include <temper/apps/process/program.h>
#include <temper/apps/process/terminal.h>
#include <temper/apps/reports/data_summary.h>
#include <temper/apps/reports/evaluation_report.h>
#include <temper/apps/reports/run_report.h>
#include <temper/apps/runs/evaluation_run.h>
#include <temper/apps/runs/rank_records.h>
#include <temper/apps/runs/training_run.h>
#include <temper/core/notice.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/io/digest.h>
#include <temper/io/weights.h>
#include <temper/train/alarms.h>

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <iostream>

namespace temper::apps {
namespace {

/// On all ranks together. If it `may_download`, rank 0 is the first to.
data::Located find_dataset(const Recipe& recipe, dist::Group& group, bool may_download) {
  const auto& [name, path] = std::tie(recipe.data.name, recipe.data.path);
  const auto options = recipe.source.fields.texts();
  if (!may_download) {
    if (!name.empty() && data::would_download(*recipe.source.build(), path))
      refuse(path, " holds no ", name, "; a run would download it, but --dry-run writes nothing");
    return data::locate(name, path, options);
  }
  if (!group.leads()) group.wait_for_all();
  auto located = data::obtain(name, path, options, download_bars());
  if (group.leads()) group.wait_for_all();
  group.wait_for_all();  // other hosts may have had to download too
  return located;
}

}  // namespace

TrainingRun::TrainingRun(Recipe recipe, at::Device device, std::shared_ptr<dist::Group> group,
                         Existing existing, bool may_download)
    : recipe_(std::move(recipe)), device_(device), group_(std::move(group)), existing_(existing) {
  recipe_.output = group_->broadcast_text(recipe_.output);
  folder_ = {io::expand_home(recipe_.output)};
  recipe_.settle_precision(device_);
  auto state = stored_state();
  const bool resumes = !state.model.empty();
  if (!recipe_.autotune)
    recipe_.autotune =
        resumes ? parse_resolved_recipe(state.recipe, folder_.state()).autotune : true;

  Doubts doubts;
  located_ = find_dataset(recipe_, *group_, may_download);
  if (resumes && data::is_of_image_files(located_.name))
    decode_as(parse_resolved_recipe(state.recipe, folder_.state()));
  const auto as_given = recipe_;
  auto splits = read_splits();
  // A stored run may have read all of the split that its file belongs to.
  if (resumes && !located_.file.empty() &&
      !state.data_fingerprint.starts_with(c10::str(splits.train.size(), "-"))) {
    located_.file.clear();
    recipe_ = as_given;
    splits = read_splits();
  }
  model_ = initial_model(recipe_, splits.train, state, device_);
  splits.complete(recipe_, model_->spec().channels);
  for (const auto& [name, part] :
       {std::pair{"train", std::optional(splits.train)}, {"test", splits.test}}) {
    for (const auto& row : part ? data_rows(data_summary(*part)) : Rows()) {
      if (row[0] != "labels" || folder_.data_read.find(row[1]) == std::string::npos)
        folder_.data_read += fmt::format("  {} {}: {}\n", name, row[0], printable(row[1]));
    }
  }
  for (const auto& text : doubts_ = doubts.texts)
    folder_.data_read += "warning: " + printable(text) + "\n";
  const auto fingerprint = splits.fingerprint();
  check_ranks_agree(*group_, recipe_, fingerprint);
  if (resumes) check_resumable(state, recipe_, fingerprint);
  state.recipe = recipe_text(recipe_);
  state.data_fingerprint = fingerprint;
  trainer_ = std::make_unique<train::Trainer>(recipe_, model_, std::move(splits), device_, group_,
                                              std::move(state), folder_.state());
}

Checkpoint TrainingRun::stored_state() {
  auto bytes = group_->leads() ? folder_.state_to_resume(existing_) : "";
  auto state = bytes.empty() ? Checkpoint() : folder_.parse_state(bytes);
  bytes = group_->broadcast_text(std::move(bytes));
  state_digest_ = std::hash<std::string>()(bytes);
  return bytes.empty() || group_->leads() ? state : Checkpoint::parse(bytes, folder_.state());
}

void TrainingRun::settle_data_option(const std::string& key, const std::string& value) {
  located_.options[key] = value;
  recipe_.source = data::sources().find(located_.name, located_.options);
  located_.source = recipe_.source.build();
}

void TrainingRun::decode_as(const Recipe& stored) {
  if (stored.data.name != located_.name) return;
  for (const auto& [key, value] : stored.source.fields.texts()) {
    if ((key == "stream" || key == "pillow_cmyk") && !located_.options.contains(key))
      settle_data_option(key, value);
  }
}

train::Splits TrainingRun::read_splits() {
  recipe_.data.name = located_.name;
  recipe_.source = data::sources().find(located_.name, located_.options);
  const auto whole = located_.read(data::Split::train, recipe_.data.limit);
  if (!whole) refuse(recipe_.data.path, " has no training set");
  if (data::is_of_image_files(located_.name))
    settle_data_option("stream", whole->on_demand ? "true" : "false");
  if (!located_.file.empty() && !located_.source->split_of(located_.file.filename()))
    doubt(c10::str(located_.file.string(), " is not one of the files of ", located_.name,
                   ", so its whole folder is read"));
  if (located_.options.contains("class_order") && located_.options.at("class_order") == "auto" &&
      data::order_is_ambiguous(whole->class_names))
    doubt(
        "the folders are numbered, and are sorted as text, as torchvision does, so that 10 comes "
        "before 2; data.class_order = \"number\" sorts them by value");
  const bool tests = recipe_.evaluation.limit != 0;
  const auto test = tests ? located_.read(data::Split::test) : std::nullopt;
  auto splits = train::Splits::of(recipe_, *whole, test, located_.source->mirrors());
  if (tests && !test)
    notice(recipe_.data.path + " has no test set, so the run ends without test figures");
  return splits;
}

std::string TrainingRun::summary() const {
  const auto& [splits, state] = std::tie(trainer_->splits(), trainer_->state());
  const auto settings = settings_of(recipe_);
  const auto word = [&](const char* key) {
    return settings.at(key).substr(1, settings.at(key).size() - 2);
  };
  int64_t weights = 0;
  for (const auto& parameter : model_->parameters()) weights += parameter.numel();
  auto text = fmt::format(
      "{} at {} on {} ({} weights), {} on {}, {} × {} threads\n{}: {} training, {} validation and "
      "{} test images of {}, {} classes\n",
      recipe_.defense.name, recipe_.threat().text(), model_->spec().arch, weights,
      word("precision"), device_text(device_), group_->size(), at::get_num_threads(),
      recipe_.data.name, splits.holdout.kept.numel(), splits.holdout.held_out.numel(),
      splits.test ? splits.test->size() : 0, shape_text(splits.train.image_sizes()),
      splits.train.classes());
  text += folder_.data_read;
  if (group_->size() > 1) {
    text += fmt::format("BatchNorm on {} ranks: sync = {}, buffers = {}\n", group_->size(),
                        recipe_.parallel.sync_batch_norm, word("batch_norm.buffers"));
  }
  text += "run folder: " + folder_.root.string();
  if (!state.model.empty())
    text += fmt::format(", resuming after {} epochs and {} steps", state.history.epochs.size(),
                        state.steps);
  return text + "\n";
}

std::string TrainingRun::run() {
  const auto& state = trainer_->state();
  std::optional<io::FolderLock> lock;
  if (group_->leads()) {
    lock.emplace(folder_.root);
    if (std::hash<std::string>()(folder_.state_to_resume(existing_)) != state_digest_)
      refuse(folder_.root.string(), " was written to while this run was starting; start it again");
    if (existing_ == Existing::overwrite) folder_.clear();
    folder_.write_recipe(state.recipe);
    if (exists(folder_.devices())) earlier_devices_ = io::read_file(folder_.devices());
    // A crash may have come between the state and the files that follow from it.
    if (!state.model.empty()) write_results(state, trainer_->result()->state());
  }
  first_epoch_ = state.history.epochs.size() + 1;
  const bool trains = state.steps > 0 || !train::training_is_over(state.history, recipe_);
  Terminal terminal(group_->leads());
  const bool finished = trainer_->run(terminal, *this);
  if (trains) note_ranks();
  if (!finished) {
    throw Stopped(fmt::format(
        "Stopped after {} epochs and {} steps, and saved; the same command with --resume goes on.",
        state.history.epochs.size(), state.steps));
  }
  auto figures = results_table(recipe_, state.history);
  if (recipe_.evaluation.final_attack.empty()) return figures;
  const auto report = evaluate_best();
  if (group_->leads()) folder_.write_log(recipe_, state.history, report);
  return figures + "\n" + results_table(report);
}

io::OrderedJson TrainingRun::evaluate_best() const {
  const auto model = trainer_->model_with(trainer_->state().best);
  const auto hash =
      group_->broadcast_text(group_->leads() ? io::sha256({io::read_file(folder_.best())}) : "");
  const auto subject =
      Subject::described({model, model, model->spec(), {}, {}, hash}, {folder_.best()});
  const auto& dataset = trainer_->splits().test.value();
  const Samples samples{located_, data::Split::test,
                        dataset.first(recipe_.evaluation.final_limit.value_or(dataset.size()))};
  const auto settings = recipe_.final_settings();
  const auto description = describe(subject, samples, settings);

  const Output output{folder_.evaluation(), Existing::resume};
  if (group_->leads() && exists(output.root) && !is_empty(output.root) &&
      !holds_evaluation(output, description))
    folder_.set_evaluation_aside();
  const eval::Job job{
      model,  samples.dataset, settings, {}, device_, at::kFloat, recipe_.evaluation.batch_size,
      doubts_};
  return evaluate_into(output, job, description, group_);
}

void TrainingRun::note_ranks() {
  const auto ranks = gather_rank_records(device_, fallbacks_, *group_);
  if (!group_->leads()) return;
  const bool tf32 =
      recipe_.training_precision() == nn::Precision::fp32 && kernels::uses_tf32(device_);
  const io::OrderedJson line{
      {"format", 1},
      {"from_epoch", first_epoch_},
      {"version", version()},
      {"precision", tf32 ? "tf32" : nn::name_of(recipe_.training_precision())},
      {"ranks", ranks}};
  io::write_atomically(folder_.devices(), earlier_devices_ + line.dump() + "\n");
}

void TrainingRun::epoch_ended(const History& history, int64_t images) {
  std::cerr << epoch_line(recipe_, history, images);
}

void TrainingRun::save(const Checkpoint& state, const io::Tensors& last) {
  folder_.write_state(state);
  write_results(state, last);
}

void TrainingRun::write_weights(const io::Path& file, const io::Tensors& weights) const {
  io::save_model(file, model_->spec(), weights, trainer_->splits().train.class_names);
}

void TrainingRun::write_results(const Checkpoint& state, const io::Tensors& last) {
  write_weights(folder_.last(), last);
  if (!state.best.empty()) save_best(state.best);
  log(state.history);
}

}  // namespace temper::apps
