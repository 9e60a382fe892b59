#include <temper/data/sources/corruptions.h>
#include <temper/eval/summary.h>

namespace temper::eval {
namespace {

SampleFigures sample_figures(const Evaluation& evaluation) {
  const Plan& plan = evaluation.plan();
  const auto& results = evaluation.results();
  const int64_t count = evaluation.job().dataset.size();
  std::vector<double> fails_at(count, HUGE_VAL);
  std::vector<double> distances(count, plan.minimises ? HUGE_VAL : NAN);
  for (int64_t i = 0; i < count; ++i) {
    const auto verdict = evaluation.verdict(i);
    if (verdict.stage) distances[i] = results.entries()[i].distance;
    if (!verdict.robust)
      fails_at[i] = verdict.is_correct() ? plan.threats[verdict.withstood].eps() : 0;
  }
  SampleFigures samples{evaluation.job().dataset.labels,
                        results.column(&SampleResult::clean_prediction).to(at::kLong),
                        at::tensor(fails_at, at::kDouble), at::tensor(distances, at::kDouble)};
  if (!plan.triages.empty())
    samples.closeness = plan.triages.back().closeness().where(samples.robust(), 1).contiguous();
  if (!evaluation.is_partial()) return samples;
  samples.unfinished =
      samples.robust() & (results.column(&SampleResult::stage) < std::ssize(plan.stages));
  samples.distances.masked_fill_(samples.unfinished & samples.distances.isinf(), NAN);
  if (samples.closeness.defined()) samples.closeness.masked_fill_(samples.unfinished, NAN);
  return samples;
}

std::optional<int64_t> total_of(const at::Tensor& passes) {
  const auto total = passes.sum().item<double>();
  return std::isnan(total) ? std::nullopt : std::optional(std::llround(total));
}

std::vector<ClassFigures> by_class(const SampleFigures& samples, const data::Dataset& dataset) {
  const auto count = [&](const at::Tensor& chosen) {
    return samples.labels.masked_select(chosen).bincount({}, dataset.classes());
  };
  const auto counts =
      at::stack({count(samples.labels >= 0), count(samples.correct()), count(samples.robust())}, 1);
  const auto of = counts.accessor<int64_t, 2>();
  std::vector<ClassFigures> classes;
  for (int64_t label = 0; label < of.size(0); ++label) {
    const int64_t all = of[label][0];
    if (all > 0)
      classes.push_back(
          {label, dataset.class_names.at(label), {of[label][1], all}, {of[label][2], all}});
  }
  return classes;
}

std::vector<RobustFigure> curve_of(const Evaluation& evaluation, const SampleFigures& samples) {
  const Plan& plan = evaluation.plan();
  const int64_t count = evaluation.job().dataset.size();
  std::vector<int64_t> found(plan.stages.size());
  for (int64_t i = 0; i < count; ++i) {
    if (const auto stage = evaluation.verdict(i).stage) ++found[*stage];
  }
  std::vector<RobustFigure> curve;
  for (const Threat& threat : plan.threats) {
    curve.push_back({Figure::of(samples.robust_at(threat.eps())), threat.eps(), threat.text()});
    for (size_t stage = 1; stage < plan.stages.size(); ++stage) {
      const auto& [name, attack, options] = plan.stages[stage];
      if (!plan.minimises && attack->threat().eps() != threat.eps()) continue;
      auto& entry = curve.back().attacks.emplace_back(RobustFigure::Attack{{name, options}});
      if (plan.minimises) {
        entry.nearest = found[stage];
      } else {
        entry.left = Figure{evaluation.results().survivors(stage), count};
      }
      const auto passes = evaluation.results().passes().select(1, static_cast<int64_t>(stage));
      entry.passes = total_of(passes);
      if (entry.passes) entry.attacked = Figure::of(passes > 0).correct;
    }
    if (const auto& records = evaluation.triage_records(); curve.size() <= records.size())
      curve.back().triage = records[curve.size() - 1];
  }
  return curve;
}

double median_of(const at::Tensor& values) {
  const auto rising = values.msort();
  const int64_t count = values.numel();
  return count == 0 ? HUGE_VAL : (rising[(count - 1) / 2] + rising[count / 2]).item<double>() / 2;
}

CorruptionFigures corruption_figures(const SampleFigures& samples) {
  const auto correct =
      samples.robust().to(at::kDouble).view({data::kCorruptions.size(), data::kSeverities, -1});
  const auto row = [](const std::string& name, const at::Tensor& by_severity) {
    const auto* shares = by_severity.const_data_ptr<double>();
    return CorruptionFigures::Row{
        name, by_severity.mean().item<double>(), {shares, shares + data::kSeverities}};
  };
  CorruptionFigures figures{
      {}, row("mean", correct.mean(at::IntArrayRef{0, 2})), {0, 1}, correct.size(2)};
  for (int64_t i = 0; const char* name : data::kCorruptions)
    figures.rows.push_back(row(name, correct[i++].mean(1)));
  if (const auto of_images = correct.mean(at::IntArrayRef{0, 1}); of_images.numel() > 1) {
    const auto mean = of_images.mean().item<double>();
    const double reach = 1.96 * of_images.std().item<double>() / std::sqrt(of_images.numel());
    figures.interval = {std::max(0.0, mean - reach), std::min(1.0, mean + reach)};
  }
  return figures;
}

std::vector<Example> first_examples(const Evaluation& evaluation) {
  constexpr size_t kMostExamples = 8;
  const auto& dataset = evaluation.job().dataset;
  const auto& images = evaluation.results().images();
  const auto class_name = [&](double label) -> std::string {
    if (label < 0) return "NaN logits";
    const auto index = static_cast<size_t>(label);
    return index < dataset.class_names.size() ? dataset.class_names[index] : std::to_string(index);
  };
  std::vector<Example> examples;
  for (int64_t i = 0; i < images.size(0) && examples.size() < kMostExamples; ++i) {
    if (!evaluation.verdict(i).has_example()) continue;
    const SampleResult& entry = evaluation.results().entries()[i];
    examples.push_back({i, data::as_floats(dataset.fetch(i, i + 1)[0].cpu()), images[i].clone(),
                        class_name(entry.clean_prediction), class_name(entry.prediction)});
  }
  return examples;
}

std::pair<std::string, std::string> precisions_of(const Evaluation& evaluation) {
  const Job& job = evaluation.job();
  if (const auto own = evaluation.diagnosis().own_precision; own != nn::Precision::fp32)
    return {name_of(own), name_of(own)};
  if (job.settings.precision == Precision::fp64) return {"fp64", "fp64"};
  const bool tf32 = job.settings.precision == Precision::tf32 && kernels::uses_tf32(job.device);
  return {tf32 ? "tf32" : name_of(job.settings.autocast()), "fp32"};
}

}  // namespace

Report begin_report(const Evaluation& evaluation, Identity identity) {
  const auto& [job, plan] = std::tie(evaluation.job(), evaluation.plan());
  identity.draws = job.settings.smoothing ? job.settings.smoothing->draws : plan.draws;
  for (const Stage& stage : std::span(plan.stages).subspan(1))
    identity.stages.push_back({stage.name, stage.options});
  const bool randomised = evaluation.diagnosis().randomised;
  sample_behaviour(job.model, job, randomised, identity.model);
  if (identity.surrogate) sample_behaviour(job.searched(), job, randomised, *identity.surrogate);
  const auto [search, confirmation] = precisions_of(evaluation);
  Report report{identity, plan.threats.empty() ? "common corruptions" : plan.title, plan.standard,
                search, confirmation};
  for (const Threat& threat : plan.threats)
    report.robust.push_back({{}, threat.eps(), threat.text()});
  report.read = DataSummary::of(job.dataset);
  return report;
}

void add_figures(const Evaluation& evaluation, Report& report) {
  const auto& samples = report.samples = sample_figures(evaluation);
  report.warnings = evaluation.warnings();
  if (evaluation.plan().threats.empty()) {
    report.corruptions = corruption_figures(samples);
    return;
  }
  report.clean = Figure::of(samples.correct());
  report.robust = curve_of(evaluation, samples);
  report.classes = by_class(samples, evaluation.job().dataset);
  report.bad_gradients =
      std::ranges::count(evaluation.results().entries(), 1, &SampleResult::bad_gradient);
  report.examples = first_examples(evaluation);
  report.passes = total_of(evaluation.results().passes().slice(1, 1));
  report.is_partial = evaluation.is_partial();
  if (report.is_partial) {
    report.is_standard = false;
    report.attack += "; ended early, so the figure is partial";
  }
  if (const auto& votes = evaluation.votes()) {
    const auto& radii = report.samples.certified_radii = votes->radii.contiguous();
    for (auto& figure : report.robust) figure.certified = Figure::of(radii > figure.eps);
    report.certification = {report.clean.correct - Figure::of(radii > 0).correct,
                            Smoothing::kChoosingDraws + votes->draws.mean().item<double>()};
  }
  if (!evaluation.plan().minimises || report.is_partial) return;
  report.distances = {
      median_of(samples.distances), median_of(samples.distances.masked_select(samples.correct())),
      report.clean.samples - report.clean.correct, samples.distances.isinf().sum().item<int64_t>()};
}

}  // namespace temper::eval
