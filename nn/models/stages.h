#pragma once

#include <temper/nn/fused/gpu_training.h>
#include <temper/nn/models/model.h>

#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

/// What the built-in architectures are made of.
namespace temper::nn {

using fused::normalise;
using kernels::Activation;

class BuiltInModel : public Model {
 public:
  using Model::Model;
  bool has_fixed_structure() const final { return true; }
};

struct ConvolutionImpl : torch::nn::Conv2dImpl {
  using Conv2dImpl::Conv2dImpl;
  at::Tensor forward(const at::Tensor& input);
  /// `forward(input) + added`, in one kernel where a training pass has one.
  at::Tensor forward_adding(const at::Tensor& input, const at::Tensor& added);
};
TORCH_MODULE(Convolution);

/// A convolution without bias, padded to keep the size. Its weights are channels-last, so its
/// output is too.
Convolution convolution(int64_t inputs, int64_t outputs, int64_t size, int64_t stride = 1);

/// A Sequential that can sit inside another, which libtorch's cannot.
struct ChainImpl : torch::nn::SequentialImpl {
  using SequentialImpl::SequentialImpl;
  at::Tensor forward(const at::Tensor& input) { return SequentialImpl::forward(input); }
};
TORCH_MODULE(Chain);

/// Names each one's output as a feature.
at::Tensor through_stages(std::vector<Chain>& stages, at::Tensor maps);

struct BlockShape {
  int64_t inputs;
  int64_t outputs;
  int64_t stride;
  bool bottleneck;
  /// What a bottleneck's inner width is multiplied by.
  int64_t widening = 1;

  bool changes_shape() const { return stride != 1 || inputs != outputs; }
  /// The convolutions of the block's main branch.
  std::vector<Convolution> convolutions() const;
};

/// A residual network's stages. Each after the first halves the maps and doubles the channels.
struct Stages {
  int64_t stem = 0;
  int64_t width = 0;
  std::vector<int64_t> blocks = {};
  bool bottleneck = false;
  int64_t widening = 1;

  /// These read the stages from a name: "resnet-D" or "resnet-D-W", and "wrn-D-K".
  static Stages of_resnet(const ModelSpec& spec);
  static Stages of_wide_resnet(const ModelSpec& spec);

  int64_t outputs(size_t stage) const { return (bottleneck ? 4 : 1) * (width << stage); }
  int64_t features() const { return outputs(blocks.size() - 1); }

  template <class Block, class... Extra>
  Chain build(size_t stage, const Extra&... extra) const {
    Chain chain;
    BlockShape shape{stage == 0 ? stem : outputs(stage - 1), outputs(stage), stage == 0 ? 1 : 2,
                     bottleneck, widening};
    for (int64_t i = 0; i < blocks[stage]; ++i) {
      chain->push_back(std::make_shared<Block>(shape, extra...));
      shape.inputs = shape.outputs;
      shape.stride = 1;
    }
    return chain;
  }
};

}  // namespace temper::nn
