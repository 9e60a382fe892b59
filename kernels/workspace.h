#pragma once

#include <ATen/core/Tensor.h>

namespace temper::kernels {

/// Buffers that are handed out again once no tensor refers to them, so that a repeated sequence of
/// layers touches the same memory and causes no page faults. For one thread at a time.
class Workspace {
 public:
  /// An uninitialised tensor, channels-last if it has four dimensions.
  at::Tensor take(at::IntArrayRef sizes, const at::TensorOptions& options);

 private:
  std::vector<c10::Storage> buffers_;
};

}  // namespace temper::kernels
