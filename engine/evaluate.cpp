#include <temper/core/notice.h>
#include <temper/data/sources/corruptions.h>
#include <temper/engine/class_matching.h>
#include <temper/engine/evaluation_run.h>
#include <temper/engine/given_examples.h>
#include <temper/eval/plan.h>
#include <temper/io/pytorch/unseen_layers.h>
#include <temper/report/scoreboard.h>

namespace temper::engine {
namespace {

/// Undefined if the model has none.
at::Tensor first_weight(const nn::Classifier& model) {
  for (const auto& layer : model.network()->submodules()) {
    for (const auto* tensors : {&layer.parameters, &layer.buffers}) {
      for (const auto& item : *tensors) {
        if (item.second.is_floating_point()) return item.second;
      }
    }
  }
  return {};
}

/// The options for each norm in turn, with rising epsilons. Wrong ones are refused before any runs.
std::vector<EvalOptions> for_each_norm(const EvalOptions& options) {
  std::vector<EvalOptions> parts;
  for (const Threat& threat : options.threats) {
    if (!threat.is_bounded())
      refuse("an evaluation needs a finite epsilon, also for a minimum-norm attack");
    auto part = std::ranges::find(parts, threat.norm_name(), [](const EvalOptions& each) {
      return each.threats.front().norm_name();
    });
    if (part == parts.end()) {
      part = parts.insert(part, options);
      part->threats.clear();
    }
    const auto place = std::ranges::lower_bound(part->threats, threat.eps(), {}, &Threat::eps);
    if (place == part->threats.end() || place->eps() != threat.eps())
      part->threats.insert(place, threat);
  }
  for (auto& part : parts) {
    part = with_default_attack(part);
    make_plan(settings_of(part), {}, options.surrogate.has_value());
    if (parts.size() > 1) part.gate = {};
  }
  if (parts.size() > 1 && options.gate.baseline) refuse("a baseline is for one norm");
  return parts;
}

void settle_certification(EvalOptions& options) {
  if (!options.attacks.empty() || options.surrogate || options.adversarial.defined() ||
      options.draws || options.save_png)
    refuse(
        "a certification has its own attack and draws, and so takes no other, no transfer, no "
        "given examples and no PNG files");
  auto& smoothing = options.certify = checked(options.certify.value());
  if (options.threats.empty() && options.gate.min_robust)
    refuse("a least certified accuracy needs the epsilon that it is meant for");
  if (!smoothing->stops_early) smoothing->stops_early = !options.threats.empty();
  if (options.threats.empty()) options.threats = smoothing->usual_threats();
  for (const Threat& threat : options.threats) {
    if (threat.norm_name() != options.threats.front().norm_name())
      refuse("a certification is for one norm");
  }
  options.attacks = {{eval::kSmoothedPgd}};
}

}  // namespace

Report evaluate(const io::OpenedModel& model, const data::Dataset& dataset,
                const EvalOptions& options, const Context& context) {
  const c10::InferenceMode differentiable(false);
  auto [settled, own] = std::pair(options, context);
  const auto weight = first_weight(model.classifier);
  if (!own.device) own.device = weight.defined() ? weight.device() : at::kCPU;
  const c10::DeviceGuard current(*own.device);
  if (options.precision == Precision::automatic && weight.defined() &&
      weight.scalar_type() == at::kDouble)
    settled.precision = Precision::fp64;

  const bool is_corrupted = dataset.provenance.name == data::kCorruptionsName;
  if (is_corrupted &&
      (!options.threats.empty() || !options.attacks.empty() || !options.attack_options.empty() ||
       options.surrogate || settings_of(options).autocast() != nn::Precision::fp32))
    refuse(
        "corruptions are evaluated without an attack, so a threat, attack options and 16 bits "
        "would be ignored");
  auto images = dataset.checked("the dataset");
  if (!model.resize) images = preprocessed(images, model.preprocessing);
  if (is_corrupted && options.certify) refuse("corruptions cannot be certified");
  if (options.certify) settle_certification(settled);
  if (!is_corrupted && settled.threats.empty())
    settled.threats = {Threat::named(model.norm.empty() ? "linf" : model.norm, model.eps)};
  if (options.adversarial.defined()) {
    if (is_corrupted || options.surrogate)
      refuse("given examples go neither with corruptions nor with a transfer");
    settled.attacks.insert(settled.attacks.begin(),
                           given_examples(options.adversarial, dataset, model));
  }
  auto parts = is_corrupted ? std::vector{settled} : for_each_norm(settled);
  if (const auto& other = options.surrogate; other && !other->class_names.empty() &&
                                             !model.class_names.empty() &&
                                             other->class_names != model.class_names)
    refuse(other->path, " has other classes than ", model.path);
  eval::Job job{model.classifier, images, settings_of(settled), {}, *own.device};
  auto subject = with_sizes(model, job);
  if (const int64_t channels = subject.spec.channels;
      options.certify && images.image_sizes()[0] == 1 && channels > 1) {
    // A radius around the three copies of a grey image would overstate that around the image.
    job.model = subject.classifier = subject.classifier.after(
        [channels](const at::Tensor& grey) { return grey.repeat({1, channels, 1, 1}); });
    subject.spec.channels = 1;
  }
  job.dataset = images.with_channels(subject.spec.channels);
  if (model.has_unchecked_activation)
    io::check_activation(
        job.model, data::as_floats(job.dataset.fetch_some(), job.settings.type()).to(job.device),
        model.path);
  {
    const WarningCollector warnings;
    images = matched_to(subject, job, options.labels);
    if (const auto allowed = allowed_classes(job.dataset, images, options.among);
        allowed.defined()) {
      subject = restricted_to(allowed, subject);
      images = restricted_to(allowed, images);
      for (auto& part : parts) {
        if (part.surrogate) part.surrogate = restricted_to(allowed, *part.surrogate);
      }
    }
    std::ranges::copy(warnings.texts, std::back_inserter(images.provenance.warnings));
  }
  const auto identity = eval::Identity::Data::of(images);
  std::optional<eval::Floor> floor;
  // No attack decides a certified accuracy.
  if (options.gate.min_robust && !options.certify) floor = {*options.gate.min_robust};
  const auto evaluate_part = [&](size_t part, const Context& where) {
    auto report = EvaluationRun{subject, images, identity, parts[part], where, false, floor}.run();
    if (const auto fallen = ~report.samples.robust(); floor)
      floor->fallen = floor->fallen.defined() ? floor->fallen | fallen : fallen;
    return report;
  };
  if (parts.size() == 1) return evaluate_part(0, own);

  std::vector<std::string> norms;
  norms.reserve(parts.size());
  for (const auto& part : parts) norms.push_back(part.threats.front().norm_name());
  auto whole = evaluate_parts(norms, /*with_union=*/true, own, evaluate_part);
  whole.missed_thresholds = options.gate.misses(whole);
  return whole;
}

Report evaluate(const nn::Classifier& model, const data::Dataset& dataset,
                const EvalOptions& options, const Context& context) {
  return evaluate(as_opened(model), dataset, options, context);
}

report::Table compare(std::span<const Report> reports) {
  return report::Scoreboard::of(reports).table();
}

}  // namespace temper::engine
