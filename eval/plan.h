#pragma once

#include <temper/attacks/attack.h>
#include <temper/eval/diagnosis.h>
#include <temper/io/json.h>

namespace temper::eval {

using Json = io::OrderedJson;

struct Stage {
  std::string name;
  /// Null for the first stage, which classifies the clean images.
  std::shared_ptr<const attacks::Attack> attack = {};
  Json options = {};
};

/// What each sample goes through until it is broken: every attack at the smallest radius, then at
/// the next, and so on.
struct Plan {
  /// Says so if the figure is not standard AutoAttack's.
  std::string title;
  bool standard = false;
  std::vector<Stage> stages = {};
};

/// Refuses a setting that the attack would ignore.
Plan make_plan(const Settings& settings, const Diagnosis& model, bool transfer);

}  // namespace temper::eval
