#pragma once

#include <ATen/core/Tensor.h>

namespace temper::defenses {

/// Adversarial weight perturbation (Wu et al., 2020). While this lives, each matrix and kernel
/// among the parameters is moved up its gradient by `gamma` times its own length. Take the loss
/// again and step the optimizer meanwhile, with an `attacks::Memo` to give the loss the same
/// images.
class WeightShift {
 public:
  /// The gradients may have any scale, and on several ranks must be averaged already.
  WeightShift(const std::vector<at::Tensor>& parameters, double gamma);
  ~WeightShift();
  WeightShift(const WeightShift&) = delete;
  WeightShift& operator=(const WeightShift&) = delete;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> shifted_;
};

}  // namespace temper::defenses
