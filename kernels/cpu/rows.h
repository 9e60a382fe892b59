#pragma once

#include <cstdint>

/// Vector loops over dense row-major matrices, on one thread.
namespace temper::kernels::cpu {

struct Rows {
  int64_t count;
  /// A multiple of kWidestVector.
  int64_t width;
};

/// Replaces each row of `scores` by its softmax.
void softmax(const Rows& rows, float* scores);
/// Turns the gradient of the softmax's `weights` into that of its scores, in place.
void softmax_backward(const Rows& rows, const float* weights, float* gradient);

/// Adds each column's sum of `left * right` to `sums`.
void add_column_products(const Rows& rows, const float* left, const float* right, float* sums);
/// A matrix, less one value for each column.
struct Centred {
  const float* values;
  const float* centres;
};

/// Adds each column's sum of `left` to the first row of `sums`, and that of `left * right` to the
/// second.
void add_column_moments(const Rows& rows, Centred left, Centred right, float* sums);

void scale_columns(const Rows& rows, const float* from, const float* factors, float* to);

}  // namespace temper::kernels::cpu
