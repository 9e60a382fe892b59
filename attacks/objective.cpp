#include <temper/attacks/objective.h>
#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::attacks {

at::Tensor CrossEntropy::operator()(const at::Tensor& logits, const nn::Batch& batch,
                                    const at::Tensor& /*clean_logits*/) const {
  return batch.targets.defined() ? -nn::cross_entropy(logits, batch.targets)
                                 : nn::cross_entropy(logits, nn::Batch{.labels = batch.labels,
                                                                       .mixture = batch.mixture});
}

at::Tensor Margin::operator()(const at::Tensor& logits, const nn::Batch& batch,
                              const at::Tensor& /*clean_logits*/) const {
  return batch.targets.defined() ? nn::margin(logits, batch.targets)
                                 : -nn::margin(logits, batch.labels);
}

std::string Dlr::substitution(int64_t classes, bool targeted) {
  if (classes >= (targeted ? 4 : 3)) return {};
  return c10::str(targeted ? "the targeted DLR loss needs 4" : "the DLR loss needs 3",
                  " classes, and the model has ", classes, "; the margin loss takes its place");
}

at::Tensor Dlr::operator()(const at::Tensor& logits, const nn::Batch& batch,
                           const at::Tensor& clean_logits) const {
  const bool targeted = batch.targets.defined();
  auto lead =
      targeted ? TargetLead{}(logits, batch, clean_logits) : -nn::margin(logits, batch.labels);
  if (const auto text = substitution(logits.size(1), targeted); !text.empty()) {
    notice(text);
    return lead;
  }
  const auto top = std::get<0>(logits.topk(targeted ? 4 : 3, 1));
  const auto low = targeted ? (top.select(1, 2) + top.select(1, 3)) / 2 : top.select(1, 2);
  return lead / (top.select(1, 0) - low + 1e-12);
}

at::Tensor TargetLead::operator()(const at::Tensor& logits, const nn::Batch& batch,
                                  const at::Tensor& /*clean_logits*/) const {
  if (!batch.targets.defined()) refuse("the batch has no targets");
  return (logits.gather(1, batch.targets.unsqueeze(1)) -
          logits.gather(1, batch.labels.unsqueeze(1)))
      .squeeze(1);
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
