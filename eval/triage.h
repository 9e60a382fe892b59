#pragma once

#include <temper/attacks/sample_results.h>
#include <temper/attacks/triage_round.h>

namespace temper::eval {

/// What triage has done at one epsilon after its rounds.
struct TriageRecord {
  /// The closest survivors, which have had `apgd-ce` and `square`.
  int64_t near_misses = 0;
  /// The survivors that were drawn to have all of AutoAttack, and how many of them fell.
  int64_t audited = 0;
  int64_t audit_successes = 0;
  /// Why every survivor has had all of AutoAttack; empty if they have not.
  std::string fallback = {};
};

/// Chooses the survivors of the rounds that go through AutoAttack's stages. Every choice follows
/// from the results alone, so all ranks make the same, and a resume makes them again.
class Triage {
 public:
  /// Standard AutoAttack's stages with Square in second place, since near misses get the first two.
  static std::vector<attacks::AttackChoice> stages(const Threat& threat);
  /// Takes these samples through the stages from `first` to `end`, on all ranks.
  using RunStages = std::function<void(size_t first, size_t end, const at::Tensor& samples)>;

  /// `first` is the place of those stages in the plan.
  Triage(size_t first, std::shared_ptr<attacks::Closeness> closeness)
      : first_(first), closeness_(std::move(closeness)) {}
  size_t first() const { return first_; }
  size_t end() const { return first_ + kStages; }
  /// Makes the closeness a part of the results, so that it is stored and exchanged with them.
  void keep_in(attacks::SampleResults& results);
  /// Each sample's closeness to its closest class.
  at::Tensor closeness() const { return closeness_->values.select(1, 0); }

  TriageRecord run(attacks::SampleResults& results, uint64_t seed,
                   const RunStages& run_stages) const;

 private:
  static constexpr size_t kStages = 4;

  size_t first_;
  std::shared_ptr<attacks::Closeness> closeness_;
  /// 1 for a sample that has left out some of the stages.
  at::Tensor spared_;
};

/// Whether a search without gradients has broken so many of all samples, after searches with them,
/// that the gradients must mislead.
inline bool betrays_masking(int64_t broken, int64_t samples) { return 500 * broken > samples; }

}  // namespace temper::eval
