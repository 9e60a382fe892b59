#include <temper/nn/losses.h>

#include <ATen/ATen.h>

#include <limits>

namespace temper::nn {

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels) {
  return at::cross_entropy_loss(logits, labels, {}, at::Reduction::None);
}

at::Tensor cross_entropy(const at::Tensor& logits, const Batch& batch) {
  constexpr int64_t kNoLabel = -100;
  return at::cross_entropy_loss(
      logits, batch.mixture.defined() ? batch.mixture.to(logits.dtype()) : batch.labels, {},
      at::Reduction::None, kNoLabel, batch.smoothing);
}

at::Tensor kl_divergence(const at::Tensor& from, const at::Tensor& to) {
  const auto log_from = from.log_softmax(1);
  return (log_from.exp() * (log_from - to.log_softmax(1))).sum(1);
}

at::Tensor margin(const at::Tensor& logits, const at::Tensor& labels) {
  const auto column = labels.unsqueeze(1);
  const auto others = logits.scatter(1, column, -std::numeric_limits<double>::infinity());
  return logits.gather(1, column).squeeze(1) - std::get<0>(others.max(1));
}

at::Tensor predict(const at::Tensor& logits) {
  return logits.argmax(1).masked_fill(logits.isnan().any(1), -1);
}

}  // namespace temper::nn
