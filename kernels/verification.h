#pragma once

#include <temper/kernels/gpu_level.h>

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace temper::kernels {

using TensorVector = std::vector<at::Tensor>;
/// An operation may change its arguments, if it returns those that it changed.
using Operation = std::function<TensorVector(const TensorVector&)>;

/// Whether every element is within `tolerance` of the truth, as a share of that element plus the
/// truth's root mean square. Values that are not finite must be so in both.
bool agrees(const at::Tensor& value, const at::Tensor& truth, double tolerance);
/// A few roundings in this type.
double few_roundings(at::ScalarType type);

/// While it lives, each tensor that this thread makes without values starts as NaN, or as a pattern
/// of bits. Otherwise a kernel that writes nothing could find the right results in reused memory.
class UninitialisedAsNan {
 public:
  UninitialisedAsNan();
  ~UninitialisedAsNan();
  UninitialisedAsNan(const UninitialisedAsNan&) = delete;
  UninitialisedAsNan& operator=(const UninitialisedAsNan&) = delete;

 private:
  uint64_t callback_;
};

/// Runs `fused`, or `plain` on a GPU at the level of that name. On any other GPU, the first
/// `checked_uses` for each type are compared with `plain`, element by element. If one differs or
/// fails, `plain` takes its place from then on, with a notice that names `piece`.
TensorVector run_verified(const std::string& piece, const TensorVector& arguments,
                          const Operation& fused, const Operation& plain, int checked_uses = 1);

/// `run_verified` with the CPU's run of `fused` as the plain version, which leaves the arguments
/// unchanged.
TensorVector run_verified(const std::string& piece, const TensorVector& arguments,
                          const Operation& fused);

}  // namespace temper::kernels
