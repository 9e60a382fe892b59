#include <temper/attacks/objective.h>
#include <temper/core/error.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::attacks {

at::Tensor CrossEntropy::operator()(const at::Tensor& logits, const nn::Batch& batch,
                                    const at::Tensor& /*clean_logits*/) const {
  return batch.targets.defined() ? -nn::cross_entropy(logits, batch.targets)
                                 : nn::cross_entropy(logits, batch.labels);
}

at::Tensor Margin::operator()(const at::Tensor& logits, const nn::Batch& batch,
                              const at::Tensor& /*clean_logits*/) const {
  return batch.targets.defined() ? nn::margin(logits, batch.targets)
                                 : -nn::margin(logits, batch.labels);
}

at::Tensor KlFromClean::operator()(const at::Tensor& logits, const nn::Batch& batch,
                                   const at::Tensor& clean_logits) const {
  if (batch.targets.defined())
    refuse("the KL objective takes no targets; use cross-entropy or the margin");
  return nn::kl_divergence(clean_logits, logits);
}

at::Tensor goal_met(const at::Tensor& logits, const nn::Batch& batch) {
  const auto predicted = nn::predict(logits);
  return batch.targets.defined() ? predicted == batch.targets : predicted != batch.labels;
}

}  // namespace temper::attacks
