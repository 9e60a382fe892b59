#pragma once

#include <ATen/core/Tensor.h>

/// One number for each row, as sparse attacks need them. Rows are N×D, finite and not negative.
/// `totals` and the results are N×1.
namespace temper::kernels {

/// The largest key such that those at or above it weigh at least the total, or 0 if there is none.
/// Without weights each counts once, so a total of k gives the k-th largest.
at::Tensor top_threshold(const at::Tensor& keys, const at::Tensor& totals,
                         const at::Tensor& weights = {});

/// The least λ ≥ 0 for which the sum of clamp(size − λ, 0, room) is at most the total, in float64.
at::Tensor shrinkage(const at::Tensor& sizes, const at::Tensor& rooms, const at::Tensor& totals);

/// The definitions of the threshold kernels, in ATen operations.
namespace plain {
at::Tensor top_threshold(const at::Tensor& keys, const at::Tensor& totals,
                         const at::Tensor& weights);
at::Tensor shrinkage(const at::Tensor& sizes, const at::Tensor& rooms, const at::Tensor& totals);
}  // namespace plain

}  // namespace temper::kernels
