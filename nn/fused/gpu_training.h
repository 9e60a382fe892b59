#pragma once

#include <temper/kernels/layers.h>
#include <temper/nn/batch_norm.h>

#include <torch/nn/modules/conv.h>

/// The layers of a training pass on a GPU, in 16 bits, with all their gradients.
namespace temper::nn::fused {

/// While one that is `on` lives, the functions below use Temper's kernels where those apply.
/// Otherwise they are the plain operations, which is what the fast path records.
class GpuTraining {
 public:
  explicit GpuTraining(bool on);
  ~GpuTraining();
  GpuTraining(const GpuTraining&) = delete;
  GpuTraining& operator=(const GpuTraining&) = delete;

  static bool active();

 private:
  bool was_active_;
};

struct Activated {
  /// activation(norm(input) + residual)
  at::Tensor output;
  /// The input again, for a skip connection: its gradient then joins the layer's in one pass.
  at::Tensor input;
};
Activated normalise(BatchNorm& norm, const at::Tensor& input, kernels::Activation activation,
                    const at::Tensor& residual = {});

/// The convolution plus `added`, which may be undefined. Undefined if the kernels do not apply.
at::Tensor try_convolution(const kernels::ConvolutionShape& shape, const at::Tensor& input,
                           const at::Tensor& weight, const at::Tensor& added);
/// The convolution of a layer without bias, plus `added`, which may be undefined. The result is
/// undefined if the kernels do not apply.
at::Tensor try_convolution(const torch::nn::Conv2dImpl& layer, const at::Tensor& input,
                           const at::Tensor& added);

/// The shape of a convolution that has the same padding on both sides.
kernels::ConvolutionShape shape_of(const at::Tensor& input, const at::Tensor& weight,
                                   at::IntArrayRef stride, at::IntArrayRef padding,
                                   at::IntArrayRef dilation, int64_t groups);

}  // namespace temper::nn::fused
