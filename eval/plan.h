#pragma once

#include <temper/attacks/attack.h>
#include <temper/eval/diagnosis.h>
#include <temper/io/formats/json.h>

namespace temper::eval {

struct Stage {
  std::string name;
  /// Null for the first stage, which classifies the clean images.
  std::shared_ptr<const attacks::Attack> attack = {};
  io::OrderedJson options = {};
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
  /// Those that accuracies are reported at, in rising order.
  std::vector<Threat> threats = {};
  /// If all of its attacks minimise the distance, each runs once without a bound, on every sample,
  /// and the least distance decides at every radius.
  bool minimises = false;
};

/// A registered attack's options, with the defaults that an evaluation gives them.
Registry<attacks::Attack, Threat>::Blueprint evaluation_defaults(const std::string& attack);

/// Refuses a setting that the attack would ignore.
Plan make_plan(const Settings& settings, const Diagnosis& model, bool transfer);

}  // namespace temper::eval
