#include <temper/kernels/workspace.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/TensorUtils.h>

namespace temper::kernels {

std::vector<c10::Storage>& Workspace::own_buffers() {
  const std::scoped_lock lock(mutex_);
  return buffers_[at::get_thread_num()];
}

at::Tensor Workspace::take(at::IntArrayRef sizes, const at::TensorOptions& options) {
  return take(sizes,
              sizes.size() == 4 ? c10::get_channels_last_strides_2d(sizes)
                                : at::detail::defaultStrides(sizes),
              options);
}

at::Tensor Workspace::take(at::IntArrayRef sizes, at::IntArrayRef strides,
                           const at::TensorOptions& options) {
  const size_t bytes = c10::multiply_integers(sizes) * options.dtype().itemsize();
  // The smallest free buffer that fits, or else the largest free one, which then grows.
  const auto better = [bytes](size_t size, size_t than) {
    return than < bytes ? size > than : size >= bytes && size < than;
  };
  auto& buffers = own_buffers();
  c10::Storage* chosen = nullptr;
  for (auto& buffer : buffers) {
    if (!buffer.unique() || (chosen && !better(buffer.nbytes(), chosen->nbytes()))) continue;
    chosen = &buffer;
    if (buffer.nbytes() == bytes) break;
  }
  if (!chosen) chosen = &buffers.emplace_back();
  if (!*chosen || chosen->nbytes() < bytes) {
    *chosen = at::empty({static_cast<int64_t>(bytes)}, options.dtype(at::kByte)).storage();
  }
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(*chosen), c10::DispatchKeySet(options.computeDispatchKey()), options.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

}  // namespace temper::kernels
