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

/// One job on every rank of a group. Each rank takes its share of the samples through the plan by
/// itself, so ranks meet only after the clean images and at the end.
class Evaluation {
 public:
  /// Keeps the adversarial images of the first `kept_images` samples.
  Evaluation(Job job, std::shared_ptr<dist::Group> group, int64_t kept_images = 0);

  /// Goes on from where the results stand. Returns whether all ranks have come to the end, and were
  /// not stopped by their monitors.
  bool run(Monitor& monitor);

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
  void run_stage(size_t stage, Monitor& monitor);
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
};

}  // namespace temper::eval
