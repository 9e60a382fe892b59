#pragma once

#include <temper/attacks/attack.h>
#include <temper/eval/diagnosis.h>
#include <temper/eval/triage.h>

namespace temper::eval {

/// The only attack of an evaluation that certifies.
constexpr const char* kSmoothedPgd = "smoothed-pgd";
constexpr const char* kTriage = "triage";

struct Stage {
  std::string name;
  /// The stage's attack; null for the first stage, which classifies the clean images.
  std::shared_ptr<const attacks::Attack> attack = {};
  /// All of the attack's options, with its defaults filled in.
  Options options = {};
};

/// What each sample goes through until an attack succeeds: every attack at the smallest radius,
/// then at the next, and so on.
struct Plan {
  /// Says so if the figure is not standard AutoAttack's.
  std::string title;
  bool standard = false;
  std::vector<Stage> stages = {};
  /// The passes of the model that a verdict is taken from.
  int64_t draws = 1;
  /// Reasons to doubt the strength of its attacks.
  std::vector<std::string> warnings = {};
  /// The threats at which accuracies are reported, in rising order.
  std::vector<Threat> threats = {};
  /// Whether all of the plan's attacks minimise the distance. Each then runs once without a bound,
  /// on every sample, and the least distance decides at every radius.
  bool minimises = false;
  /// One for each threat, if triage is among the attacks.
  std::vector<Triage> triages = {};
};

/// A registered attack with the `given` options, and an evaluation's defaults for the others.
Registry<attacks::Attack, Threat>::Blueprint for_evaluation(const std::string& attack,
                                                            const Threat& threat,
                                                            const Options& given = {});

/// The names of the suites of attacks, such as "autoattack".
std::vector<std::string> suite_names();

/// Refuses a setting that the attack would ignore.
Plan make_plan(const Settings& settings, const Diagnosis& model, bool transfer);

}  // namespace temper::eval
