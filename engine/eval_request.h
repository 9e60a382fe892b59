#pragma once

#include <temper/engine/eval_keys.h>

namespace temper::engine {

/// What eval-robust and Python's `evaluate` do: it opens the models and the data, chooses the
/// folder, and calls `evaluate`.
struct EvalRequest {
  EvalKeys keys;
  /// Their paths. There are several only in a transfer matrix.
  std::vector<std::string> models = {};
  /// These take the place of what would be opened.
  std::optional<io::OpenedModel> model = {};
  std::optional<data::Dataset> dataset = {};
  std::optional<io::OpenedModel> surrogate = {};
  /// The attacks of the caller's own that `keys.attacks` names.
  std::vector<attacks::AttackChoice> own_attacks = {};
  at::Tensor adversarial = {};

  /// Refuses what can be seen to be wrong before anything is opened.
  void check() const;

  /// The context needs a device. The keys decide its folder.
  Report run(Context context) const;
};

}  // namespace temper::engine
