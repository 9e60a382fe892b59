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

/// Where a result goes, and a matrix that is added to it, which may be null.
struct Sum {
  float* to;
  const float* addend;
};
void scale_columns(const Rows& rows, const float* from, const float* factors, Sum result);

/// Rows of mean 0 and variance 1, and the inverse of the deviation that each had.
struct Normalised {
  float* values;
  float* inverses;
};
void normalise(const Rows& rows, const float* from, float eps, Normalised result);
void normalise_backward(const Rows& rows, Normalised kept, const float* gradient, Sum result);

/// Copies a matrix of any width, times `scale`, into its transpose. The strides are between rows.
void transpose(const Rows& rows, const float* from, int64_t from_stride, float scale, float* to,
               int64_t to_stride);

}  // namespace temper::kernels::cpu
