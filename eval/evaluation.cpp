#include <temper/cli/progress.h>
#include <temper/eval/evaluation.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <iostream>

namespace temper::eval {
namespace {

struct Interrupted {};

at::Tensor blank_images(const Job& job, int64_t count) {
  return at::zeros(job.dataset.pixels.slice(0, 0, count).sizes(), job.type);
}

}  // namespace

/// This rank's samples that await one stage.
class Evaluation::StageQueue final : public attacks::Queue {
 public:
  StageQueue(Evaluation& owner, size_t stage, const std::function<bool()>& on_progress)
      : job_(owner.job_),
        ledger_(owner.ledger_),
        stage_(stage),
        attack_(owner.plan_.stages[stage].attack),
        on_progress_(on_progress),
        samples_(waiting(*owner.group_)),
        bar_(owner.group_->leads(),
             owner.plan_.stages[stage].name + (attack_ ? " at " + attack_->threat().text() : ""), 0,
             samples_.numel()) {}

  nn::Batch take(int64_t count) override {
    const auto samples = samples_.slice(0, taken_, taken_ + count);
    at::manual_seed(
        (kernels::Stream(job_.settings.seed) / kernels::Purpose::dropout / stage_ / taken_).key());
    taken_ += samples.numel();
    return job_.batch(samples);
  }

  void finish(const at::Tensor& tickets, const attacks::Result& found) override {
    const auto samples = samples_.index({tickets});
    const auto result = job_.surrogate && attack_
                            ? attacks::judge(attack_->threat(), job_.batch(samples),
                                             {found.adversarial, found.stalled},
                                             attacks::plain_logits(job_.model, found.adversarial))
                            : found;
    const auto wide = [](const at::Tensor& column) { return column.to(at::kCPU, at::kDouble); };
    const auto table = at::stack({wide(samples), wide(result.success), wide(result.prediction),
                                  wide(result.distance), wide(result.stalled)},
                                 1);
    const auto rows = table.accessor<double, 2>();
    for (int64_t i = 0; i < rows.size(0); ++i) {
      const auto sample = static_cast<int64_t>(rows[i][0]);
      Entry& entry = ledger_.entries()[sample];
      if (!attack_) entry.clean_prediction = rows[i][2];
      entry.stalled = std::max(entry.stalled, rows[i][4]);
      entry.broken = rows[i][1];
      if (entry.broken == 0) {
        ++entry.stage;
        continue;
      }
      entry.prediction = rows[i][2];
      entry.distance = rows[i][3];
      if (sample < ledger_.images().size(0)) ledger_.images()[sample].copy_(result.adversarial[i]);
    }
    finished_ += rows.size(0);
  }

  void advance(double samples) override {
    const int64_t done = std::max(shown_, finished_ + static_cast<int64_t>(samples));
    bar_.advance(done - std::exchange(shown_, done));
    if (!on_progress_()) throw Interrupted();
  }

  /// The first stage.
  void classify() {
    while (taken_ < samples_.numel()) {
      const auto batch = take(job_.batch_size);
      const auto logits = attacks::plain_logits(job_.model, batch.images);
      finish(at::arange(taken_ - batch.size(), taken_),
             attacks::judge(Threat::linf(0), batch, {batch.images, at::zeros_like(batch.labels)},
                            logits));
      advance(0);
    }
  }

 private:
  at::Tensor waiting(const dist::Group& group) const {
    std::vector<int64_t> samples;
    for (int64_t i = group.rank(); i < job_.dataset.size(); i += group.size()) {
      if (ledger_.entries()[i].awaits(stage_)) samples.push_back(i);
    }
    return at::tensor(samples, at::kLong);
  }

  const Job& job_;
  Ledger& ledger_;
  size_t stage_;
  std::shared_ptr<const attacks::Attack> attack_;
  const std::function<bool()>& on_progress_;
  at::Tensor samples_;
  cli::ProgressBar bar_;
  int64_t taken_ = 0;
  int64_t finished_ = 0;
  int64_t shown_ = 0;
};

Evaluation::Evaluation(Job job, std::shared_ptr<dist::Group> group, int64_t kept_images)
    : job_(std::move(job)),
      group_(std::move(group)),
      diagnosis_(diagnose(job_)),
      plan_(make_plan(job_.settings, diagnosis_, job_.surrogate.has_value())),
      ledger_(job_.dataset.size(), blank_images(job_, kept_images)) {
  Threat(job_.settings.norm, job_.settings.radii.back()).check_fits(job_.dataset.pixels[0].numel());
}

bool Evaluation::run(const std::function<bool()>& on_progress) {
  const kernels::ExactFloats without_tf32;
  const auto run_stages = [&](size_t first, size_t end) {
    auto interrupted = at::zeros({1});
    try {
      for (size_t stage = first; stage < end; ++stage) run_stage(stage, on_progress);
    } catch (const Interrupted&) {
      interrupted.fill_(1);
    }
    group_->wait_for_all();
    group_->sum(interrupted);
    ledger_.exchange(*group_);
    return !interrupted.item<bool>();
  };
  warnings_.clear();
  for (const auto& warning : diagnosis_.warnings) warn(warning);
  if (!run_stages(0, 1)) return false;
  warn_of_clean_results();
  if (!run_stages(1, plan_.stages.size())) return false;
  warn_of_attack_results();
  return true;
}

void Evaluation::run_stage(size_t stage, const std::function<bool()>& on_progress) {
  StageQueue queue(*this, stage, on_progress);
  const auto& attack = plan_.stages[stage].attack;
  if (!attack) return queue.classify();
  const nn::Autocast mixed(job_.device, job_.settings.precision);
  attack->drain(job_.searched(), queue, job_.batch_size, attacks::CrossEntropy{});
}

void Evaluation::warn(const std::string& text) {
  if (std::ranges::count(warnings_, text) > 0) return;
  warnings_.push_back(text);
  if (group_->leads()) std::cerr << "warning: " + text + "\n";
}

void Evaluation::warn_of_clean_results() {
  const double accuracy =
      static_cast<double>(ledger_.survivors(0)) / static_cast<double>(job_.dataset.size());
  const double chance = 1 / static_cast<double>(diagnosis_.classes);
  if (accuracy < chance + (1 - chance) / 10) {
    warn(fmt::format(
        "clean accuracy is {:.1f}%, and chance is {:.1f}%; check the normalisation, the "
        "architecture and the order of the classes",
        100 * accuracy, 100 * chance));
  }
  for (const auto& stage : plan_.stages) {
    if (stage.name != "apgd-t" && stage.name != "apgd-dlr") continue;
    const auto substitution =
        attacks::Dlr::substitution(diagnosis_.classes, stage.name == "apgd-t");
    if (!substitution.empty()) warn(substitution);
  }
}

void Evaluation::warn_of_attack_results() {
  const auto entries = ledger_.entries();
  if (const auto count = std::ranges::count(entries, 1, &Entry::stalled); count > 0) {
    warn(fmt::format(
        "gradient masking is suspected: the gradient was zero or NaN for {} of {} samples", count,
        entries.size()));
  }
  if (const auto count = std::ranges::count(entries, -1, &Entry::prediction); count > 0) {
    warn(fmt::format("the logits were NaN for {} samples, which count as broken", count));
  }
  for (size_t stage = 2; stage < plan_.stages.size(); ++stage) {
    const auto& attack = *plan_.stages[stage].attack;
    if (attack.needs_gradient() || !plan_.stages[stage - 1].attack->needs_gradient()) continue;
    const int64_t broken = ledger_.survivors(stage - 1) - ledger_.survivors(stage);
    if (500 * broken <= job_.dataset.size()) continue;
    warn(
        fmt::format("gradient masking is suspected: at {}, Square broke {} of {} samples that the "
                    "gradient attacks had left",
                    attack.threat().text(), broken, ledger_.survivors(stage - 1)));
  }
}

}  // namespace temper::eval
