#pragma once

#include <temper/dist/group.h>

namespace temper::nn {

struct SharedStatistics {
  std::shared_ptr<dist::Group> group;
  /// Updated in place, unless undefined.
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum;
  double eps;
};

/// Train-mode BatchNorm over the samples of all ranks, any of which may hold none. It takes one
/// collective forward and one backward. Sums and counts travel as float64 whatever the input's
/// type.
at::Tensor sync_batch_norm(const at::Tensor& input, const at::Tensor& weight,
                           const at::Tensor& bias, const SharedStatistics& statistics);

}  // namespace temper::nn
