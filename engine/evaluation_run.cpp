#include <temper/engine/evaluation_run.h>
#include <temper/engine/generator_lease.h>
#include <temper/engine/rank_records.h>
#include <temper/eval/summary.h>
#include <temper/io/formats/image.h>
#include <temper/kernels/plans.h>
#include <temper/report/evaluation_report.h>
#include <temper/store/evaluation_folder.h>

#include <fmt/format.h>

namespace temper::engine {
namespace {

/// Passes all on to another monitor, and saves the progress now and then.
struct SavingMonitor final : Monitor {
  SavingMonitor(Monitor& inner, store::EvaluationFolder* folder) : inner(inner), folder(folder) {}

  void begin(const std::string& task, int64_t done, int64_t total, int64_t later) override {
    inner.begin(task, done, total, later);
  }
  void advance(int64_t done, const std::function<std::string()>& detail) override {
    inner.advance(done, detail);
  }
  void end() override { inner.end(); }
  void warn(const std::string& text) override { inner.warn(text); }
  bool proceed() override {
    if (folder) folder->save_progress_if_due();
    return inner.proceed();
  }

  Monitor& inner;
  store::EvaluationFolder* folder;
};

/// Rank 0's, on every rank.
std::optional<eval::Identity> shared(dist::Group& group, const std::optional<eval::Identity>& own) {
  const auto text = group.broadcast_text(own ? report::to_text(report::as_json(*own)) : "");
  return text.empty() ? std::nullopt : std::optional(store::identity_in(report::Json::parse(text)));
}

/// Decides what the settings leave open. A resumed evaluation keeps what it began with.
void settle(eval::Settings& settings, const Context& context) {
  const bool reads =
      context.folder && context.existing == Existing::resume && context.group->leads();
  const auto begun =
      shared(*context.group, reads ? store::stored_identity(*context.folder) : std::nullopt);
  if (begun && begun->draws == 1 && !settings.draws) settings.draws = 1;
  if (settings.precision != Precision::automatic) return;
  settings.precision = context.device.value().is_cuda() ? Precision::tf32 : Precision::fp32;
  if (begun && is_standard(begun->settings.precision))
    settings.precision = begun->settings.precision;
}

void check_png_possible(const data::Dataset& dataset, const Context& context) {
  if (!io::reads_images()) refuse("saving PNG files needs a build with image codecs");
  if (!context.folder) refuse("saving PNG files needs a folder");
  if (dataset.has_floats())
    refuse(
        "saving PNG files needs 8-bit images, but these have values between the levels; save "
        "tensors instead");
  if (const int64_t channels = dataset.image_sizes()[0]; channels != 1 && channels != 3)
    refuse("saving PNG files needs grey or RGB images, but these have ", channels,
           " channels; save tensors instead");
}

std::optional<eval::PublishedFigures> published_for(const io::OpenedModel& model) {
  const auto& entry = model.published;
  if (!entry) return std::nullopt;
  return eval::PublishedFigures{
      entry->name, entry->clean_accuracy, entry->preprocess.empty() ? "" : "its 5000",
      entry->robust_accuracy ? Threat::named(entry->threat, entry->eps).text() : "",
      entry->robust_accuracy};
}

std::string heading(const Report& report) {
  auto rows = report::heading_rows(report);
  if (!report.folder.empty()) rows.push_back({"output", report.folder});
  std::vector<std::string> lines;
  lines.reserve(rows.size());
  for (const auto& row : rows)
    lines.push_back(fmt::format("{:<8}{}", row[0], report::printable(row[1])));
  return join(lines, "\n");
}

at::Tensor all_adversarial(const eval::Evaluation& evaluation, const Report& report) {
  const auto& [found, dataset] = std::tie(evaluation.results().images(), evaluation.job().dataset);
  return at::where(by_sample(report.samples.distances.isfinite(), found), found,
                   data::as_floats(dataset.fetch(0, dataset.size()).cpu(), found.scalar_type()));
}

}  // namespace

Report EvaluationRun::run() const {
  const auto started = std::chrono::steady_clock::now();
  const auto device = context.device.value();
  auto& group = *context.group;
  const Fallbacks fallbacks;
  if (options.save_png) check_png_possible(dataset, context);

  eval::Job job{model.classifier,
                dataset,
                settings_of(options),
                {},
                device,
                options.batch_size.value_or(nn::is_large_image(dataset.image_sizes()) ? 32 : 250),
                dataset.provenance.warnings};
  if (job.batch_size < 1 || options.draws.value_or(1) < 1)
    refuse("the batch size and the draws must be at least 1");
  settle(job.settings, context);
  eval::Identity identity{eval::Identity::Model::of(model),
                          {},
                          data_identity,
                          eval::Identity::Attack::of(job.settings)};
  identity.saves_images = options.save_tensors || options.save_png;
  std::ranges::copy(model.warnings, std::back_inserter(job.warnings));
  if (const auto& other = options.surrogate) {
    job.surrogate = other->classifier;
    identity.surrogate = eval::Identity::Model::of(*other);
    std::ranges::copy(other->warnings, std::back_inserter(job.warnings));
  }

  // Only a randomised model needs the generators after its diagnosis.
  std::optional<GeneratorLease> generators(std::in_place);
  constexpr int64_t kImagesForThePage = 100;
  eval::Evaluation evaluation(std::move(job), context.group,
                              identity.saves_images ? dataset.size() : kImagesForThePage);
  auto report = begin_report(evaluation, identity);
  if (!evaluation.diagnosis().randomised) generators.reset();
  const auto difference =
      first_difference(report.of, shared(group, report.of).value(), eval::Agreement::whole);
  if (group.size() > 1 && !difference.empty())
    refuse("the ranks differ: ", difference, " on rank 0");
  options.gate.check_comparable(report.of);

  std::optional<store::EvaluationFolder> folder;
  if (context.folder) {
    report.folder = *context.folder;
    if (sets_others_aside && group.leads()) store::set_aside_if_other(report.folder, report.of);
    folder.emplace(report.folder, context.existing, report.of, evaluation.results(), context.group);
  }
  if (!options.certify) report.published = published_for(model);
  report.execution = {version(),
                      c10::DeviceTypeName(device.type(), /*lower_case=*/true),
                      gather_rank_records(device, fallbacks, group),
                      group.size(),
                      at::get_num_threads(),
                      evaluation.job().batch_size};
  monitor_of(context).announce(heading(report));

  const kernels::Autotune autotune(options.autotune.value_or(kernels::Autotune::is_on()));
  if (SavingMonitor monitor(monitor_of(context), folder ? &*folder : nullptr);
      !evaluation.run(monitor, floor)) {
    if (folder && group.leads()) folder->save_progress();
    throw Stopped(folder ? "Stopped, and saved; the same command with --resume goes on."
                         : "Stopped.");
  }
  add_figures(evaluation, report);
  if (options.save_tensors) report.adversarial = all_adversarial(evaluation, report);
  report.missed_thresholds = options.gate.misses(report);
  report.execution.devices = gather_rank_records(device, fallbacks, group);
  report.execution.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  if (!folder || !group.leads()) return report;

  std::map<int64_t, int64_t> png_predictions;
  if (options.save_png) {
    png_predictions = folder->write_png_files(evaluation);
    report.misclassified_files = eval::Figure{
        std::ranges::count_if(
            png_predictions,
            [&](const auto& saved) {
              return !dataset.labels[saved.first].eq(saved.second).template item<bool>();
            }),
        std::ssize(png_predictions)};
  }
  folder->write_results(evaluation, report, png_predictions);
  return report;
}

EvalOptions with_default_attack(EvalOptions options) {
  if (!options.attacks.empty() || options.threats.empty()) return options;
  const bool in_l0 = options.threats.front().ball().order() == 0;
  options.attacks.push_back({options.surrogate ? "apgd-ce" : in_l0 ? "sigma-zero" : "autoattack"});
  return options;
}

eval::Settings settings_of(const EvalOptions& options) {
  return {options.threats,   options.attacks, options.attack_options, options.seed,
          options.precision, options.draws,   options.certify};
}

Report evaluate_parts(const std::vector<std::string>& names, bool with_union,
                      const Context& context,
                      const std::function<Report(size_t, const Context&)>& evaluate_part) {
  const bool writes = context.folder && context.group->leads();
  std::optional<store::FolderClaim> claim;
  if (writes) claim.emplace(*context.folder, context.existing, names);
  std::vector<Report> parts;
  for (const auto& name : names) {
    auto own = context;
    if (own.folder) *own.folder /= name;
    parts.push_back(evaluate_part(parts.size(), own));
    parts.back().name = name;
  }
  auto whole = combined(std::move(parts), with_union);
  whole.folder = context.folder.value_or("");
  if (writes) store::write_report(whole);
  return whole;
}

}  // namespace temper::engine
