#include <temper/attacks/cascade.h>
#include <temper/core/generators.h>
#include <temper/eval/accuracy.h>
#include <temper/eval/evaluation.h>
#include <temper/eval/gate.h>
#include <temper/nn/behaviour.h>

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace temper::eval {
namespace {

struct BelowFloor {};

at::Tensor blank_images(const Job& job, int64_t count) {
  auto sizes = job.dataset.image_sizes();
  sizes.insert(sizes.begin(), std::min(count, job.dataset.size()));
  return at::zeros(sizes, job.settings.type());
}

}  // namespace

Evaluation::Evaluation(Job job, std::shared_ptr<dist::Group> group, int64_t kept_images)
    : job_(std::move(job)),
      group_(std::move(group)),
      diagnosis_(diagnose(job_)),
      plan_(make_plan(job_.settings, diagnosis_, job_.surrogate.has_value())),
      results_(job_.dataset.size(), blank_images(job_, kept_images), plan_.minimises,
               std::ssize(plan_.stages)) {
  for (Triage& triage : plan_.triages) triage.keep_in(results_);
  job_.model = job_.model.voting(plan_.draws);
  if (job_.settings.smoothing) votes_ = Votes::beside(results_);
  const int64_t values = c10::multiply_integers(job_.dataset.image_sizes());
  for (const auto& threat : plan_.threats) {
    threat.check_fits(values);
    if (job_.settings.smoothing) job_.settings.smoothing->check_reaches(threat, values);
  }
}

Verdict Evaluation::verdict(int64_t sample) const {
  const auto stage = results_.found_by(sample);
  if (stage == 0U) return {stage, 0, false};
  double reach = HUGE_VAL;
  if (stage)
    reach = plan_.minimises ? results_.entries()[sample].distance
                            : plan_.stages[*stage].attack->threat().eps();
  const size_t withstood = std::ranges::count_if(
      plan_.threats, [&](const Threat& threat) { return threat.eps() < reach; });
  return {stage, withstood, withstood == plan_.threats.size()};
}

bool Evaluation::is_partial() const {
  return std::ranges::any_of(results_.entries(), [&](const SampleResult& entry) {
    return entry.broken == 0 && entry.stage < static_cast<double>(plan_.stages.size());
  });
}

bool Evaluation::is_below_floor() const {
  if (!floor_ || !is_partial()) return false;
  const bool* fallen = floor_->fallen.defined() ? floor_->fallen.const_data_ptr<bool>() : nullptr;
  double left = 0;
  for (int64_t i = 0; i < job_.dataset.size(); ++i)
    left += verdict(i).robust && !(fallen && fallen[i]) ? 1 : 0;
  return is_below(left / static_cast<double>(job_.dataset.size()), floor_->accuracy);
}

bool Evaluation::run(Monitor& monitor, std::optional<Floor> floor) try {
  std::optional<kernels::ExactFloats> without_tf32;
  if (job_.settings.precision != Precision::tf32) without_tf32.emplace();
  auto tell_warnings = [&, told = size_t{0}]() mutable {
    while (told < warnings_.size()) monitor.warn(warnings_[told++]);
  };
  warnings_.clear();
  for (const auto& texts : {job_.warnings, diagnosis_.warnings, plan_.warnings}) {
    for (const auto& text : texts) warn(text);
  }
  tell_warnings();
  floor_.reset();  // the clean figure is always whole
  run_stages(0, 1, monitor);
  warn_of_clean_results();
  tell_warnings();
  floor_ = std::move(floor);
  run_attacks(monitor);
  warn_of_attack_results();
  tell_warnings();
  return true;
} catch (const attacks::Cancelled&) {
  return false;
}

void Evaluation::run_attacks(Monitor& monitor) try {
  const auto run_some = [&](size_t first, size_t end, const at::Tensor& chosen) {
    // Only together do the ranks know how many samples have fallen.
    for (size_t stage = first, count = floor_ ? 1 : end - first; stage < end; stage += count)
      run_stages(stage, stage + count, monitor, chosen);
  };
  triage_records_.clear();
  if (is_below_floor()) return;
  size_t next = 1;
  for (const Triage& triage : plan_.triages) {
    run_some(next, triage.first(), {});
    triage_records_.push_back(triage.run(results_, job_.settings.seed, run_some));
    next = triage.end();
  }
  run_some(next, plan_.stages.size(), {});
} catch (const BelowFloor&) {
  return;  // the results show that they are partial
}

void Evaluation::run_stages(size_t first, size_t end, Monitor& monitor, const at::Tensor& chosen) {
  auto interrupted = at::zeros({1});
  try {
    for (size_t stage = first; stage < end; ++stage) run_stage(stage, monitor, chosen);
  } catch (const attacks::Cancelled&) {
    interrupted.fill_(1);
  } catch (const BelowFloor&) {  // NOLINT(bugprone-empty-catch): all ranks will see it below
  }
  monitor.end();
  group_->wait_for_all();
  group_->sum(interrupted);
  exchange_results();
  if (interrupted.item<bool>()) throw attacks::Cancelled();
  if (is_below_floor()) throw BelowFloor();
}

void Evaluation::run_stage(size_t stage, Monitor& monitor, const at::Tensor& chosen) {
  const auto& [name, attack, options] = plan_.stages[stage];
  auto own = results_.awaiting(stage);
  own = own.index({own % group_->size() == group_->rank()});
  if (chosen.defined()) own = own.index({at::isin(own, chosen)});
  if (const auto* round = dynamic_cast<const attacks::TriageRound*>(attack.get())) {
    const auto picked = round->picks(own);
    results_.skip_to(stage + 1, own.index({~picked}));
    own = own.index({picked});
  }
  const auto fetch = [&](const at::Tensor& samples) {
    if (diagnosis_.randomised) {  // such a model draws from the global generator
      seed_generators((kernels::RngKey(job_.settings.seed) / kernels::Purpose::dropout / stage /
                       samples[0].item<int64_t>())
                          .key());
    }
    return job_.batch(samples);
  };
  monitor.begin(name + (attack ? " at " + attack->threat().text() : ""), 0, own.numel(), 0);
  const nn::Autocast mixed(job_.device, job_.settings.autocast());
  const auto compare = [this](const at::Tensor& images, const at::Tensor& logits) {
    compare_paths(images, logits);
  };
  int64_t records_seen = results_.records();
  const auto progress = [&](double done) {
    monitor.advance(static_cast<int64_t>(done), {});
    if (!monitor.proceed()) throw attacks::Cancelled();
    if (std::exchange(records_seen, results_.records()) != results_.records() && is_below_floor())
      throw BelowFloor();
  };
  if (!votes_) {
    attacks::Cascade{job_.model, fetch, job_.batch_size, job_.surrogate, compare}.run_stage(
        attack.get(), own, results_, progress);
    return;
  }
  const Certifier certifier{job_, diagnosis_, plan_, results_, *votes_, fetch, progress};
  if (attack) return certifier.attack(*attack, own);
  const nn::FullPrecision exact(job_.device);
  const auto probe = noisy_probe(job_);
  compare(probe, attacks::plain_logits(job_.model, probe));
  certifier.certify(own);
}

void Evaluation::compare_paths(const at::Tensor& images, const at::Tensor& logits) {
  const auto takes_fast_path = [](const Stage& stage) {
    return stage.attack && stage.attack->threat().eps() > 0 &&
           !(stage.options.contains("fast_path") && stage.options.at("fast_path") == false);
  };
  if (job_.model.has_fixed_structure() || diagnosis_.randomised || job_.surrogate ||
      std::ranges::none_of(plan_.stages, takes_fast_path))
    return;
  const attacks::AttackedModel attacked(job_.model, images, {});
  if (!attacked.fast_path()->obstacle().empty()) return;
  const bool in_16_bits = job_.settings.autocast() != nn::Precision::fp32 ||
                          diagnosis_.own_precision != nn::Precision::fp32;
  // A sample whose logits are all near zero is judged by the others' size.
  const auto plain = logits.nan_to_num(0, 0, 0);
  const auto lengths = plain.norm(2, {1});
  const auto errors =
      nn::drift(attacked.logits(images), logits) * lengths / lengths.maximum(lengths.mean());
  if (errors.gt(in_16_bits ? 0.2 : 0.02).any().item<bool>())
    job_.model = job_.model.off_the_fast_path(
        "its logits differ from the plain module's on some of the images");
}

void Evaluation::exchange_results() {
  for (const auto& [name, part] : results_.tensors()) {
    part.index_fill_(0, rows_where(at::arange(part.size(0)) % group_->size() != group_->rank()), 0);
    group_->sum(part);
  }
}

void Evaluation::warn(const std::string& text) {
  if (std::ranges::count(warnings_, text) == 0) warnings_.push_back(text);
}

void Evaluation::warn_of_clean_results() {
  const double accuracy =
      static_cast<double>(results_.survivors(0)) / static_cast<double>(job_.dataset.size());
  const double chance = 1 / static_cast<double>(diagnosis_.classes);
  if (gives_one_class(results_, job_.dataset.labels)) {
    warn(
        "the model gives the same class for every image, so its accuracies are only that class's "
        "share of the data; training may have collapsed");
  }
  if (accuracy < chance + (1 - chance) / 10) {
    warn(fmt::format(
        "clean accuracy is {:.1f}%, and chance is {:.1f}%; check the normalisation, the "
        "architecture and the order of the classes",
        100 * accuracy, 100 * chance));
  }
  for (const auto& stage : std::span(plan_.stages).subspan(1)) {
    if (const auto caveat = stage.attack->caveat(diagnosis_.classes); !caveat.empty()) warn(caveat);
  }
}

void Evaluation::warn_of_attack_results() {
  const auto entries = results_.entries();
  if (const auto count = std::ranges::count(entries, 1, &SampleResult::bad_gradient); count > 0) {
    warn(fmt::format(
        "gradient masking is suspected: the gradient was zero or NaN for {} of {} samples", count,
        entries.size()));
  }
  if (const auto count = std::ranges::count(entries, -1, &SampleResult::prediction); count > 0) {
    warn(fmt::format("the logits were NaN for {} samples, which count as misclassified", count));
  }
  if (is_partial()) {
    warn(
        "the robust accuracy is partial: the attacks ended as soon as it was below the minimum, "
        "so it is only an upper bound; resume without a minimum for the whole figure");
  } else if (plan_.minimises) {
    int64_t unbroken = 0;
    for (int64_t i = 0; i < job_.dataset.size(); ++i) unbroken += verdict(i).stage ? 0 : 1;
    if (unbroken > 0) {
      warn(fmt::format(
          "no adversarial example was found at any distance for {} of {} samples, which "
          "count as robust; take more steps, or add another attack",
          unbroken, entries.size()));
    }
  }
  for (size_t stage = 2; stage < plan_.stages.size(); ++stage) {
    const auto& attack = *plan_.stages[stage].attack;
    if (attack.needs_gradient() || !plan_.stages[stage - 1].attack->needs_gradient()) continue;
    const int64_t broken = results_.survivors(stage - 1) - results_.survivors(stage);
    if (!betrays_masking(broken, job_.dataset.size())) continue;
    warn(fmt::format(
        "gradient masking is suspected: at {}, {} succeeded on {} of {} samples that the "
        "gradient attacks had left",
        attack.threat().text(), plan_.stages[stage].name, broken, results_.survivors(stage - 1)));
  }
}

}  // namespace temper::eval
