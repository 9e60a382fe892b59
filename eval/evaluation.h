#pragma once

#include <temper/eval/ledger.h>
#include <temper/eval/plan.h>

namespace temper::eval {

/// One job on every rank of a group. Each rank takes its share of the samples through the plan by
/// itself, so ranks meet only after the clean images and at the end.
class Evaluation {
 public:
  /// Keeps the adversarial images of the first `kept_images` samples.
  Evaluation(Job job, std::shared_ptr<dist::Group> group, int64_t kept_images = 0);

  /// Goes on from where the ledger stands. `on_progress` is called often, and returns whether to go
  /// on. Returns whether all ranks have come to the end.
  bool run(const std::function<bool()>& on_progress = [] { return true; });

  const Job& job() const { return job_; }
  const Plan& plan() const { return plan_; }
  const Ledger& ledger() const { return ledger_; }
  Ledger& ledger() { return ledger_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  class StageQueue;

  void run_stage(size_t stage, const std::function<bool()>& on_progress);
  void warn(const std::string& text);
  void warn_of_clean_results();
  void warn_of_attack_results();

  Job job_;
  std::shared_ptr<dist::Group> group_;
  Diagnosis diagnosis_;
  Plan plan_;
  Ledger ledger_;
  std::vector<std::string> warnings_;
};

}  // namespace temper::eval
