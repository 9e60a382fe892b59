#pragma once

#include <ATen/core/Tensor.h>

/// What L1 and L0 have in common. Gradients are N×D, and may hold anything.
namespace temper {

/// The sign of each row's largest entry, and zeros elsewhere.
at::Tensor sign_of_largest(const at::Tensor& gradient);

/// The signs of the largest `counts` (N×1) entries, ties included, scaled to an L1 length of 1.
at::Tensor signs_of_largest(const at::Tensor& gradient, const at::Tensor& counts);

}  // namespace temper
