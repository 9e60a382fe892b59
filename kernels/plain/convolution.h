#pragma once

#include <temper/kernels/layers.h>

/// ATen's convolution, which is cuDNN's on a GPU. Results are channels-last.
namespace temper::kernels::plain {

at::Tensor convolve(const ConvolutionShape& shape, const at::Tensor& input,
                    const at::Tensor& weight);
/// `layout` is that of `gradient` and `weight`.
at::Tensor input_gradient(const ConvolutionShape& shape, const at::Tensor& gradient,
                          const at::Tensor& weight,
                          at::MemoryFormat layout = at::MemoryFormat::ChannelsLast);
at::Tensor weight_gradient(const ConvolutionShape& shape, const at::Tensor& gradient,
                           const at::Tensor& input);

at::Tensor empty_maps(int64_t samples, const Extent& extent, const at::TensorOptions& options);
at::Tensor empty_weight(const ConvolutionShape& shape, const at::TensorOptions& options);

}  // namespace temper::kernels::plain
