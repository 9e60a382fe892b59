#pragma once

#include <temper/kernels/layers.h>

/// BatchNorm's kernels for a GPU.
namespace temper::kernels {

/// Float tensors with a value for each channel.
struct BatchNormState {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_variance;
  double eps;
  double momentum = 0;

  /// Whether all four tensors are defined, as these kernels need.
  bool is_complete() const;
};

/// The scale and the shift that the running statistics amount to.
std::array<at::Tensor, 2> fold_batch_norm(const BatchNormState& state);

struct Normalised {
  at::Tensor output;
  /// The tensors below are kept for computing the gradients.
  at::Tensor local_grad;
  at::Tensor statistics;
};

/// Whether these are 16-bit, channels-last maps with channels in multiples of eight.
bool suits_batch_norm(const at::Tensor& maps);

/// activation(BatchNorm(maps) + residual), with the batch's statistics, which the running ones
/// follow. `residual` may be undefined.
Normalised batch_norm(const at::Tensor& maps, const BatchNormState& state,
                      const at::Tensor& residual, Activation activation);

struct BatchNormGradients {
  at::Tensor to_maps;
  at::Tensor to_weight;
  at::Tensor to_bias;
  at::Tensor to_residual;
};

/// `others`, unless undefined, is added to the maps' gradient.
BatchNormGradients batch_norm_gradients(const at::Tensor& gradient, const at::Tensor& maps,
                                        const Normalised& forward, Activation activation,
                                        const at::Tensor& others, bool has_residual);

}  // namespace temper::kernels
