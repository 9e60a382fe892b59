#pragma once

#include <torch/nn/modules/batchnorm.h>

namespace temper::dist {

/// Whether this module itself is a BatchNorm: one of libtorch's, one derived from them, or one that
/// keeps running statistics under their usual names.
inline bool is_batch_norm(const torch::nn::Module& module) {
  return module.as<torch::nn::BatchNorm1d>() || module.as<torch::nn::BatchNorm2d>() ||
         module.as<torch::nn::BatchNorm3d>() ||
         module.named_buffers(/*recurse=*/false).contains("running_mean");
}

}  // namespace temper::dist
