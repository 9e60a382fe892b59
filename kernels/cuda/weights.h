#pragma once

#include <temper/kernels/layers.h>

namespace temper::kernels::cuda {

/// A convolution's weights, in the layouts that its plans ask for. Each keeps its address.
class Weights {
 public:
  enum class Layout : uint8_t { channels_last, channels_first, packed, packed_transposed };

  Weights(const ConvolutionShape& shape, const at::TensorOptions& options)
      : shape_(shape), options_(options) {}

  /// Each output channel times `scale`, if that is defined. Missing input channels are zero.
  void load(const at::Tensor& weight, const at::Tensor& scale);
  const at::Tensor& in(Layout layout);

 private:
  void write(Layout layout);
  void pack(at::Tensor& packed, bool transposed) const;

  ConvolutionShape shape_;
  at::TensorOptions options_;
  at::Tensor weight_;
  at::Tensor scale_;
  std::array<at::Tensor, 4> copies_;
};

}  // namespace temper::kernels::cuda
