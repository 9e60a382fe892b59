#pragma once

#include <temper/attacks/sample_results.h>

namespace temper::attacks {

/// Takes samples through stages, each on those that are still robust. Stage 0 classifies the clean
/// images, and each later one is an attack. AutoAttack, evaluation and validation all count this
/// way.
struct Cascade {
  nn::Classifier model;
  /// The samples at these indices of the results, with a key.
  std::function<nn::Batch(const at::Tensor& samples)> fetch;
  int64_t batch_size;
  /// The model that a transfer attack searches in place of the model that is judged.
  std::optional<nn::Classifier> surrogate = {};
  /// It is shown each batch of clean images in stage 0, with the plain module's logits.
  std::function<void(const at::Tensor& images, const at::Tensor& logits)> on_clean = {};

  /// `attack` is null in stage 0. `progress` is told often how many samples' worth of work has been
  /// done, and throws to stop it.
  void run_stage(const Attack* attack, const at::Tensor& samples, SampleResults& results,
                 const std::function<void(double done)>& progress) const;
};

}  // namespace temper::attacks
