#include <temper/core/submodules.h>

#include <torch/nn/modules/batchnorm.h>

namespace temper {

bool is_batch_norm(const torch::nn::Module& layer) {
  return layer.named_buffers(/*recurse=*/false).contains("running_mean") ||
         layer.as<torch::nn::BatchNorm1d>() || layer.as<torch::nn::BatchNorm2d>() ||
         layer.as<torch::nn::BatchNorm3d>();
}

Submodules submodules_of(const torch::nn::Module& model) {
  Submodules all;
  const_cast<torch::nn::Module&>(model).apply(
      [&](const std::string& name, torch::nn::Module& layer) {
        all.push_back({name, [&layer] { return layer.is_training(); },
                       [&layer](bool on) { layer.train(on); }});
        Submodule& own = all.back();
        for (const auto& item : layer.named_parameters(/*recurse=*/false))
          own.parameters[item.key()] = *item;
        for (const auto& item : layer.named_buffers(/*recurse=*/false))
          own.buffers[item.key()] = *item;
        own.is_batch_norm = is_batch_norm(layer);
      });
  return all;
}

}  // namespace temper
