#pragma once

#include <temper/attacks/attack.h>

namespace temper::attacks {

/// Adversarial examples that were found elsewhere. It searches nothing, and each sample gets the
/// row at its index, projected onto the threat's ball.
class GivenExamples final : public Attack {
 public:
  GivenExamples(const Threat& threat, at::Tensor examples)
      : Attack(threat, {.fast_path = false}, 0), examples_(std::move(examples)) {}

 private:
  kernels::StepResult search(const AttackedModel& /*attacked*/, const nn::Batch& batch,
                             const Objective& /*objective*/, kernels::RngKey /*rng*/,
                             const at::Tensor& samples) const override {
    return {examples_.index_select(0, samples.cpu()).to(batch.images.options()), {}};
  }

  at::Tensor examples_;
};

}  // namespace temper::attacks
