#pragma once

#include <temper/kernels/bodies/descent.h>

#include <ATen/core/Tensor.h>

namespace temper::kernels {

using bodies::Descent;
using bodies::DescentRule;

/// One tensor of weights. The last three tensors are undefined where the rule has no use for them.
struct Descending {
  at::Tensor weight;
  /// When an average is updated, this holds the weights that the average follows.
  at::Tensor gradient;
  at::Tensor velocity = {};
  at::Tensor square = {};
  /// AdamW's count, this step included, as a double.
  at::Tensor steps = {};
  bool decays = false;
};

/// Updates all of them in place, 64 tensors to a kernel, as PyTorch's optimizers do. `rates` holds
/// doubles on their device: the learning rate and SGD's momentum, or the share that an average
/// keeps.
void descend(const std::vector<Descending>& all, const DescentRule& rule, const at::Tensor& rates);

}  // namespace temper::kernels
