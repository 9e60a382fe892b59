#pragma once

#include <temper/attacks/attacked_model.h>

namespace temper::attacks {

/// How an attack would reach a model.
struct Inspection {
  /// What keeps the model off the fast path, beginning with the operation if one is the cause;
  /// empty if the model is on the fast path.
  std::string obstacle;
  /// The back end that runs the model, such as "oneDNN" or "plain autograd".
  std::string backend;
  /// Why the model gives no gradient; empty if it gives one.
  std::string no_gradient;
  /// The operations that run under plain autograd inside the fast path.
  std::vector<std::string> unfused = {};

  bool fast() const { return obstacle.empty(); }
};

/// Whether passes over the same images give other logits. The call leaves no trace.
bool is_randomised(const nn::Classifier& model, const at::Tensor& images);

/// Finds out how `model` runs on images like these, in the precision of the caller's autocast. The
/// call leaves no trace.
Inspection inspect(const nn::Classifier& model, const at::Tensor& images);

}  // namespace temper::attacks
