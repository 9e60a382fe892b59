#pragma once

#include <torch/nn/module.h>

namespace temper {

/// One module of a model, whatever runs it.
struct Submodule {
  /// The module's path, such as "layer1.0.bn1"; empty for the model itself.
  std::string name;
  std::function<bool()> is_training;
  /// Sets this module's mode, and may set the modes of the modules inside it too.
  std::function<void(bool)> set_training;
  /// The module's own tensors, by names such as "weight" and "running_mean".
  std::map<std::string, at::Tensor> parameters = {};
  std::map<std::string, at::Tensor> buffers = {};
  bool is_batch_norm = buffers.contains("running_mean");
};

/// Parents come before their children.
using Submodules = std::vector<Submodule>;

/// Whether `layer` keeps running statistics, or is one of libtorch's BatchNorm layers.
bool is_batch_norm(const torch::nn::Module& layer);

/// Lists a model's modules. The entries are valid for as long as the model lives.
Submodules submodules_of(const torch::nn::Module& model);

}  // namespace temper
