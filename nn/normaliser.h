#pragma once

#include <torch/nn/module.h>

namespace temper::nn {

/// What a model subtracts from each channel and divides it by. Empty for none.
struct Normalisation {
  std::vector<double> mean = {};
  std::vector<double> std = {};
  /// Uses each image's own mean and deviation in place of `mean` and `std` (Ding et al., 2020).
  bool per_image = false;

  bool operator==(const Normalisation&) const = default;
};

class Normaliser : public torch::nn::Module {
 public:
  Normaliser(const Normalisation& normalisation, int64_t channels);

  at::Tensor forward(const at::Tensor& images) const;

 private:
  bool per_image_;
  at::Tensor mean_;
  at::Tensor std_;
};

}  // namespace temper::nn
