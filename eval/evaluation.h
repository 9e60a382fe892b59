#pragma once

#include <temper/attacks/sample_results.h>
#include <temper/core/monitor.h>
#include <temper/dist/group.h>
#include <temper/eval/certifier.h>
#include <temper/eval/plan.h>

namespace temper::eval {

using attacks::SampleResult;
using attacks::SampleResults;

/// What has become of one sample.
struct Verdict {
  /// The stage that found its adversarial example, which is 0 if it was wrong already.
  std::optional<size_t> stage;
  /// How many of the plan's threats the sample withstands, counted from the smallest.
  size_t withstood;
  /// Whether the sample is classified correctly and withstands all of the plan's threats.
  bool robust;

  bool is_correct() const { return stage != 0U; }
  bool has_example() const { return stage > 0U; }
};

/// The robust accuracy below which the figure no longer matters.
struct Floor {
  double accuracy;
  /// Whether each sample has fallen in another norm already; undefined if none has.
  at::Tensor fallen = {};
};

/// One job on every rank of a group. Each rank takes its share of the samples through the plan by
/// itself. Ranks meet after the clean images, where triage or a floor has to decide, and at the
/// end.
class Evaluation {
 public:
  /// Keeps the adversarial images of the first `kept_images` samples.
  Evaluation(Job job, std::shared_ptr<dist::Group> group, int64_t kept_images = 0);

  /// Goes on from where the results stand. Returns whether all ranks have come to the end, and were
  /// not stopped by their monitors. It also ends once the broken samples put it below `floor`.
  bool run(Monitor& monitor, std::optional<Floor> floor = {});
  /// Whether an unbroken sample has stages left.
  bool is_partial() const;
  /// One for each of the plan's triages that has come to its end.
  const std::vector<TriageRecord>& triage_records() const { return triage_records_; }

  const Job& job() const { return job_; }
  const Diagnosis& diagnosis() const { return diagnosis_; }
  const Plan& plan() const { return plan_; }
  const SampleResults& results() const { return results_; }
  SampleResults& results() { return results_; }
  /// Only an evaluation that certifies has them.
  const std::optional<Votes>& votes() const { return votes_; }
  Verdict verdict(int64_t sample) const;
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void run_attacks(Monitor& monitor);
  /// Takes the `chosen` samples, or else all, through these stages, and exchanges the results. If a
  /// rank has been stopped or the floor is missed, it throws on every rank.
  void run_stages(size_t first, size_t end, Monitor& monitor, const at::Tensor& chosen = {});
  void run_stage(size_t stage, Monitor& monitor, const at::Tensor& chosen);
  bool is_below_floor() const;
  /// Keeps the attacks off the fast path unless it gives these images the plain module's `logits`.
  void compare_paths(const at::Tensor& images, const at::Tensor& logits);
  /// Sample i belongs to rank i modulo the group's size. Gives every rank the owners' results.
  void exchange_results();
  void warn(const std::string& text);
  void warn_of_clean_results();
  void warn_of_attack_results();

  Job job_;
  std::shared_ptr<dist::Group> group_;
  Diagnosis diagnosis_;
  Plan plan_;
  SampleResults results_;
  std::optional<Votes> votes_;
  std::vector<std::string> warnings_;
  std::optional<Floor> floor_;
  std::vector<TriageRecord> triage_records_;
};

}  // namespace temper::eval
