#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <mutex>

namespace temper::kernels {

/// Buffers that are handed out again once no tensor refers to them, so that a repeated sequence of
/// layers touches the same memory and causes no page faults. Each thread of a `parallel_for` has
/// buffers of its own.
class Workspace {
 public:
  /// An uninitialised tensor, channels-last if it has four dimensions.
  at::Tensor take(at::IntArrayRef sizes, const at::TensorOptions& options);
  /// The strides must be those of a dense tensor.
  at::Tensor take(at::IntArrayRef sizes, at::IntArrayRef strides, const at::TensorOptions& options);

 private:
  std::vector<c10::Storage>& own_buffers();

  std::mutex mutex_;
  std::map<int, std::vector<c10::Storage>> buffers_;
};

}  // namespace temper::kernels
