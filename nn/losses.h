#pragma once

#include <temper/nn/batch.h>

/// Each gives one value for each row of logits.
namespace temper::nn {

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels);
/// The cross-entropy to the batch's labels, mixed and smoothed as the batch says.
at::Tensor cross_entropy(const at::Tensor& logits, const Batch& batch);

/// KL(softmax(from) ‖ softmax(to)). Both arguments carry gradient, finite however sharp they are.
at::Tensor kl_divergence(const at::Tensor& from, const at::Tensor& to);

/// The label's logit less the largest other one.
at::Tensor margin(const at::Tensor& logits, const at::Tensor& labels);

/// The predicted class, or -1, which matches no label, for a row that holds NaN.
at::Tensor predict(const at::Tensor& logits);

}  // namespace temper::nn
