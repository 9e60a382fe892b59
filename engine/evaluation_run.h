#pragma once

#include <temper/engine/evaluate.h>
#include <temper/eval/evaluation.h>

namespace temper::engine {

/// One model, in one norm, on a dataset that has been matched to it.
struct EvaluationRun {
  const io::OpenedModel& model;
  const data::Dataset& dataset;
  const eval::Identity::Data& data_identity;
  /// Its threats are in one norm, and its attacks are stated.
  const EvalOptions& options;
  /// Its device is stated.
  const Context& context;
  /// Whether another evaluation in the folder is moved away, and not refused.
  bool sets_others_aside = false;
  std::optional<eval::Floor> floor = {};

  /// Takes it from its start, or from what the folder holds, to the report.
  Report run() const;
};

/// The options with the attack that is the default for their threats, which are in one norm.
EvalOptions with_default_attack(EvalOptions options);

eval::Settings settings_of(const EvalOptions& options);

/// Makes a report for each of these names, in a folder of that name, and then one of them all.
Report evaluate_parts(const std::vector<std::string>& names, bool with_union,
                      const Context& context,
                      const std::function<Report(size_t part, const Context& own)>& evaluate_part);

}  // namespace temper::engine
