#include <temper/kernels/workspace.h>

#include <ATen/ATen.h>
#include <ATen/TensorUtils.h>

namespace temper::kernels {

at::Tensor Workspace::take(at::IntArrayRef sizes, const at::TensorOptions& options) {
  const size_t bytes = c10::multiply_integers(sizes) * options.dtype().itemsize();
  // The smallest free buffer that fits, or else the largest free one, which then grows.
  const auto better = [bytes](size_t size, size_t than) {
    return than < bytes ? size > than : size >= bytes && size < than;
  };
  c10::Storage* chosen = nullptr;
  for (auto& buffer : buffers_) {
    if (buffer.unique() && (!chosen || better(buffer.nbytes(), chosen->nbytes()))) chosen = &buffer;
  }
  if (!chosen) chosen = &buffers_.emplace_back();
  if (!*chosen || chosen->nbytes() < bytes) {
    *chosen = at::empty({static_cast<int64_t>(bytes)}, options.dtype(at::kByte)).storage();
  }
  const auto strides = sizes.size() == 4 ? c10::get_channels_last_strides_2d(sizes)
                                         : at::detail::defaultStrides(sizes);
  return at::empty({0}, options).set_(*chosen, 0, sizes, strides);
}

}  // namespace temper::kernels
