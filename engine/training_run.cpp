#include <temper/core/notice.h>
#include <temper/data/subset.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/engine/agreement.h>
#include <temper/engine/evaluate.h>
#include <temper/engine/evaluation_run.h>
#include <temper/engine/initial_model.h>
#include <temper/engine/rank_records.h>
#include <temper/engine/recipe_reader.h>
#include <temper/engine/run_signature.h>
#include <temper/engine/training_run.h>
#include <temper/io/digest.h>
#include <temper/io/weights.h>
#include <temper/report/evaluation_report.h>
#include <temper/report/run_report.h>
#include <temper/store/report_reader.h>
#include <temper/store/state_file.h>
#include <temper/train/alarms.h>

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <iostream>

namespace temper::engine {
namespace {

/// On all ranks together. If it `may_download`, rank 0 is the first to.
data::Located find_dataset(const Recipe& recipe, const Context& context, bool may_download) {
  auto& group = *context.group;
  const auto& [name, path] = std::tie(recipe.data.name, recipe.data.path);
  const auto options = recipe.source.fields.values();
  if (!may_download) {
    if (!name.empty() && data::would_download(*recipe.source.build(), path))
      refuse(path, " holds no ", name, "; a run would download it, but --dry-run writes nothing");
    return data::locate(name, path, options);
  }
  if (!group.leads()) group.wait_for_all();
  auto located = data::obtain(name, path, options, download_progress(monitor_of(context)));
  if (group.leads()) group.wait_for_all();
  group.wait_for_all();  // other hosts may have had to download too
  return located;
}

/// Writing the same weights again in a later format would change the hash that evaluations know.
bool holds(const io::Path& file, const io::Tensors& weights) try {
  const auto stored = io::read_safetensors(file);
  return !io::seal_is_broken(stored) &&
         std::ranges::all_of(io::with_dotted_keys(stored.tensors), [&](const auto& item) {
           return !weights.contains(item.first) ||
                  weights.at(item.first).to(item.second.options()).equal(item.second);
         });
} catch (const InputError&) {
  return false;
}

}  // namespace

TrainingRun::TrainingRun(Recipe recipe, const TrainParts& parts, Context context, bool may_download)
    : recipe_(std::move(recipe)),
      context_(std::move(context)),
      device_(context_.device.value()),
      callback_(parts.callback) {
  recipe_.output = group().broadcast_text(recipe_.output);
  folder_ = {io::expand_home(recipe_.output)};
  auto state = stored_state();
  const bool resumes = !state.model.empty();
  const auto stored = resumes ? parse_stored_recipe(state.recipe, folder_.state()) : Recipe();
  if (resumes && recipe_.precision == Recipe::Precision::automatic)
    recipe_.precision = stored.precision;
  recipe_.settle_precision(device_);
  if (!recipe_.autotune) recipe_.autotune = stored.autotune.value_or(true);

  const WarningCollector warnings;
  if (!parts.train) located_ = find_dataset(recipe_, context_, may_download);
  if (data::is_of_image_files(located_.name)) {
    const bool keeps_own =
        !data::preprocessing_in(located_.options).text().empty() ||
        (resumes && data::preprocessing_in(stored.source.fields.values()).text().empty());
    if (!keeps_own) settle_data_options(parts.preprocessing);
    if (resumes) decode_as(stored);
  }
  const auto [as_given, as_located] = std::pair(recipe_, located_);
  train::Splits splits;
  std::string fingerprint;
  for (const auto way : store::kWaysToRead) {
    const bool changes_nothing = (way.whole_split && as_located.file.empty()) ||
                                 (way.takes_first && !recipe_.data.limit) ||
                                 (way.in_bytes && data::is_of_image_files(located_.name));
    if (changes_nothing) continue;
    std::tie(recipe_, located_) = std::tie(as_given, as_located);
    splits = read_splits(parts, way);
    model_ = initial_model(recipe_, parts.model, splits.train, state, device_);
    splits.complete(recipe_, model_->spec().channels);
    fingerprint = splits.fingerprint();
    if (!resumes || fingerprint == state.data_fingerprint) break;
  }

  for (const auto& [name, part] :
       {std::pair{"train", std::optional(splits.train)}, {"test", splits.test}}) {
    for (const auto& row :
         part ? report::data_rows(eval::DataSummary::of(*part)) : report::Rows()) {
      if (row[0] != "labels" || folder_.data_read.find(row[1]) == std::string::npos)
        folder_.data_read += fmt::format("  {} {}: {}\n", name, row[0], report::printable(row[1]));
    }
  }
  for (const auto& text : warnings_ = warnings.texts)
    folder_.data_read += "warning: " + report::printable(text) + "\n";

  if (parts.optimizer) settle_optimizer(parts, splits.samples());
  check_ranks_agree(group(), recipe_, fingerprint);
  if (resumes) check_resumable(state, recipe_, fingerprint);
  const auto signature = signature_of(recipe_, *model_, splits, device_);
  if (resumes) check_signature(signature, state.history, recipe_.output);
  keeps_evaluation_ = resumes && !state.history.last_test.empty() &&
                      train::differences(train::settings_of(recipe_), train::settings_of(stored),
                                         {"name", "output", "device", "plugins", "data.",
                                          "checkpoint.", "distributed."})
                          .empty();
  state.history.signature = signature;
  saved_keys_ = model_->saved_keys();
  state.recipe = store::stored_text(recipe_);
  state.data_fingerprint = fingerprint;
  trainer_ = std::make_unique<train::Trainer>(recipe_, model_, std::move(splits), device_,
                                              context_.group, std::move(state), folder_.state());
}

train::Checkpoint TrainingRun::stored_state() {
  auto bytes = writes() ? folder_.state_to_resume(context_.existing) : "";
  auto state = bytes.empty() ? Checkpoint() : folder_.checked_state(bytes);
  bytes = group().broadcast_text(std::move(bytes));
  state_digest_ = std::hash<std::string>()(bytes);
  return bytes.empty() || group().leads() ? state : store::parse_state(bytes, folder_.state());
}

void TrainingRun::settle_optimizer(const TrainParts& parts, int64_t samples) {
  const auto defense = train::prepared_defense(recipe_, *model_, samples);
  const auto own = parts.optimizer(train::trained_parameters(*model_, *defense))->settings();
  for (const auto& [key, value] : recipe_.optimizer.blueprint.fields.values()) {
    if (!own.contains(key) || own.at(key).text() != value.text())
      refuse("'optimizer.", key, "' would be ignored, since an optimizer is given; set it there");
  }
  recipe_.optimizer.settle(own, parts.optimizer);
}

void TrainingRun::settle_data_options(const Options& options) {
  for (const auto& [key, value] : options) located_.options[key] = value;
  recipe_.source = data::sources().find(located_.name, located_.options);
  located_.source = recipe_.source.build();
}

void TrainingRun::decode_as(const Recipe& stored) {
  if (stored.data.name != located_.name) return;
  for (const Field& field : stored.source.fields.list()) {
    const auto value = field.value();
    if (value && (field.name == "stream" || field.name == "bits" || field.is_internal) &&
        !located_.options.contains(field.name))
      settle_data_options({{field.name, *value}});
  }
}

train::Splits TrainingRun::read_splits(const TrainParts& parts, store::WayToRead way) {
  const bool tests = recipe_.evaluation.limit != 0;
  const auto splits_of = [&](const data::Dataset& whole, std::optional<data::Dataset> test,
                             bool photographs) {
    if (!way.in_bytes) return train::Splits::of(recipe_, whole, test, photographs, way.takes_first);
    add_warning("this run has rounded its images to 256 levels from its start");
    if (test) test = test->in_bytes();
    return train::Splits::of(recipe_, whole.in_bytes(), test, photographs, way.takes_first);
  };
  if (parts.train) {
    const auto read = [&](const data::Dataset& given, const char* what) {
      std::ranges::for_each(given.provenance.warnings, add_warning);
      return given.checked(what);
    };
    const auto test =
        tests && parts.test ? std::optional(read(*parts.test, "the test set")) : std::nullopt;
    // A set with random transforms gets no crops and flips unasked.
    return splits_of(read(*parts.train, "the training set"), test,
                     /*photographs=*/!parts.train->images->redrawn(0));
  }

  if (way.whole_split) located_.file.clear();
  recipe_.data.name = located_.name;
  recipe_.source = data::sources().find(located_.name, located_.options);
  const auto whole =
      located_.read(data::Split::train, way.takes_first ? std::nullopt : recipe_.data.limit);
  if (!whole) refuse(recipe_.data.path, " has no training set");
  if (data::is_of_image_files(located_.name))
    settle_data_options({{"stream", !whole->images->is_in_memory()}});
  if (!located_.file.empty() && !located_.source->split_of(located_.file.filename()))
    add_warning(c10::str(located_.file.string(), " is not one of the files of ", located_.name,
                         ", so its whole folder is read"));
  if (located_.options.contains("class_order") && located_.options.at("class_order") == "auto" &&
      data::order_is_ambiguous(whole->class_names))
    add_warning(
        "the folders are numbered, and are sorted as text, as torchvision does, so that 10 comes "
        "before 2; data.class_order = \"number\" sorts them by value");
  const auto test = tests ? located_.read(data::Split::test) : std::nullopt;
  auto splits = splits_of(*whole, test, located_.source->mirrors());
  if (tests && !test)
    notice(recipe_.data.path + " has no test set, so the run ends without test figures");
  return splits;
}

std::string TrainingRun::summary() const {
  const auto& [splits, state] = std::tie(trainer_->splits(), trainer_->state());
  const auto settings = train::settings_of(recipe_);
  const auto word = [&](const char* key) {
    return settings.at(key).substr(1, settings.at(key).size() - 2);
  };
  int64_t weights = 0;
  for (const auto& parameter : model_->parameters()) weights += parameter.numel();
  auto text = fmt::format(
      "{} at {} on {} ({} weights), {} on {}, {} × {} threads\n{}: {} training, {} validation and "
      "{} test images of {}, {} classes\n",
      recipe_.defense.name, recipe_.threat().text(), model_->spec().arch, weights,
      word("precision"), record_of(device_).text(), group().size(), at::get_num_threads(),
      recipe_.data.name, splits.holdout.kept.numel(), splits.holdout.held_out.numel(),
      splits.test ? splits.test->size() : 0, shape_text(splits.train.image_sizes()),
      splits.train.classes());
  text += folder_.data_read;
  if (group().size() > 1) {
    text += fmt::format("BatchNorm on {} ranks: sync = {}, buffers = {}\n", group().size(),
                        recipe_.parallel.sync_batch_norm, word("batch_norm.buffers"));
  }
  text += folder_.root.empty() ? "no run folder" : "run folder: " + folder_.root.string();
  if (!state.model.empty())
    text += fmt::format(", resuming after {} epochs and {} steps", state.history.epochs.size(),
                        state.steps);
  return text;
}

Recipe TrainingRun::rehearse() {
  trainer_->rehearse();
  return recipe_;
}

Run TrainingRun::run() {
  const auto& state = trainer_->state();
  std::optional<io::FolderLock> lock;
  if (writes()) {
    lock.emplace(folder_.root);
    if (std::hash<std::string>()(folder_.state_to_resume(context_.existing)) != state_digest_)
      refuse(folder_.root.string(), " was written to while this run was starting; start it again");
    if (context_.existing == Existing::overwrite) folder_.clear();
    io::write_atomically(folder_.recipe(), state.recipe);
    if (exists(folder_.devices())) earlier_devices_ = io::read_file(folder_.devices());
    // A crash may have come between the state and the files that follow from it.
    if (!state.model.empty()) {
      const auto last = trainer_->result()->state();
      if (!holds(folder_.last(), last)) write_weights(folder_.last(), last);
      if (!state.best.empty() && !holds(folder_.best(), state.best)) save_best(state.best);
      log(state.history);
    }
  }
  first_epoch_ = state.history.epochs.size() + 1;
  const auto test_fingerprint = state.history.test_fingerprint;
  const bool trains = state.steps > 0 || !train::training_is_over(state.history, recipe_);
  const bool finished = trainer_->run(monitor_of(context_), *this, callback_);
  if (trains) note_ranks();
  if (!finished) {
    throw Stopped(fmt::format(
        "Stopped after {} epochs and {} steps{}.", state.history.epochs.size(), state.steps,
        folder_.root.empty() ? "" : ", and saved; the same command with --resume goes on"));
  }
  Run run{recipe_,
          state.history,
          opened(state.best, folder_.best(), trains),
          opened(trainer_->result()->state(), folder_.last(), trains),
          {},
          state.data_fingerprint,
          folder_.root};
  if (recipe_.evaluation.final_attack.empty()) return run;
  if (keeps_evaluation_ && test_fingerprint == state.history.test_fingerprint)
    run.final = stored_evaluation(run.best.value());
  if (!run.final) run.final = evaluate_best(run.best.value());
  if (writes()) folder_.write_log(run);
  return run;
}

io::OpenedModel TrainingRun::opened(const io::Tensors& weights, const io::Path& file,
                                    bool is_new) const {
  auto model = as_opened(trainer_->model_with(weights), file);
  if (const auto logits = is_new && writes() ? logits_to_state(model.model) : std::vector<double>();
      !logits.empty())
    write_weights(file, weights, logits);
  if (!folder_.root.empty())
    model.sha256 = group().broadcast_text(writes() ? io::sha256({io::read_file(file)}) : "");
  model.class_names = trainer_->splits().train.class_names;
  if (data::is_of_image_files(located_.name))
    model.preprocessing = data::preprocessing_among(located_.options);
  model.name = recipe_.name;
  model.norm = recipe_.norm;
  model.eps = recipe_.eps;
  return model;
}

std::optional<eval::Report> TrainingRun::stored_evaluation(const io::OpenedModel& best) const {
  const auto file = folder_.evaluation() / "report.json";
  std::optional<eval::Report> stored;
  if (writes() && exists(file)) stored = store::read_report(file);
  const bool fits = stored && stored->of.model.sha256 == best.sha256 && !stored->robust.empty();
  if (group().broadcast_text(fits ? "kept" : "").empty()) return std::nullopt;
  if (stored) return stored;
  return exists(file) ? store::read_report(file) : eval::Report();
}

eval::Report TrainingRun::evaluate_best(const io::OpenedModel& best) const {
  const auto& test = trainer_->splits().test.value();
  auto dataset = data::limited(test, recipe_.evaluation.final_limit);
  dataset.provenance.warnings = warnings_;
  const auto settings = recipe_.final_settings();
  const EvalOptions options{.threats = settings.threats,
                            .attacks = settings.attacks,

                            .batch_size = recipe_.evaluation.batch_size,
                            .autotune = false};
  auto context = context_;
  context.existing = Existing::resume;
  if (!folder_.root.empty()) context.folder = folder_.evaluation();
  return EvaluationRun{best,    dataset, eval::Identity::Data::of(dataset),
                       options, context, /*sets_others_aside=*/true}
      .run();
}

void TrainingRun::note_ranks() {
  const auto ranks = gather_rank_records(device_, fallbacks_, group());
  if (!writes()) return;
  const bool tf32 =
      recipe_.training_precision() == nn::Precision::fp32 && kernels::uses_tf32(device_);
  folder_.write_devices(earlier_devices_, first_epoch_, version(),
                        tf32 ? "tf32" : nn::name_of(recipe_.training_precision()), ranks);
}

void TrainingRun::epoch_ended(const History& history, int64_t images) {
  monitor_of(context_).announce(report::epoch_line(recipe_, history, images));
}

void TrainingRun::save(const Checkpoint& state, const io::Tensors& last) {
  if (!writes()) return;
  folder_.write_state(state);
  write_results(state, last);
}

void TrainingRun::log(const History& history) {
  if (writes()) folder_.write_log({recipe_, history});
}

void TrainingRun::write_weights(const io::Path& file, const io::Tensors& weights,
                                const std::vector<double>& logits) const {
  if (!writes()) return;
  io::Tensors saved;
  for (const auto& [key, own] : saved_keys_) saved[key] = weights.at(own);
  io::save_model(file, model_->spec(), saved.empty() ? weights : saved,
                 trainer_->splits().train.class_names, logits);
}

void TrainingRun::write_results(const Checkpoint& state, const io::Tensors& last) {
  write_weights(folder_.last(), last);
  auto of_defense = state.defense;
  std::erase_if(of_defense, [](const auto& item) { return item.first.starts_with('/'); });
  if (recipe_.defense.name == train::kPython && !of_defense.empty())
    io::write_safetensors(folder_.defense(), {of_defense});
  if (!state.best.empty()) save_best(state.best);
  log(state.history);
}

}  // namespace temper::engine
