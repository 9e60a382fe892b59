#include <temper/nn/models/stages.h>
#include <temper/nn/network.h>

#include <ATen/ATen.h>

namespace temper::nn {
namespace {

Stages within_limits(const ModelSpec& spec, Stages stages) {
  constexpr double kMostWeights = 4e9;
  constexpr int64_t kMostBlocks = 1000;
  double weights = 0;
  for (size_t i = 0; i < stages.blocks.size(); ++i) {
    weights += 18 * static_cast<double>(stages.blocks[i]) * std::pow(stages.width << i, 2);
  }
  if (stages.width < 1) refuse("'", spec.arch, "' has a width of 0");
  if (weights > kMostWeights || stages.blocks[0] > kMostBlocks) {
    refuse("'", spec.arch, "' is beyond the limit of 4 billion weights and 1000 blocks a stage");
  }
  return stages;
}

}  // namespace

at::Tensor ConvolutionImpl::forward(const at::Tensor& input) {
  // On AVX2, libtorch 2.13 overruns a buffer in the weight gradient of a strided, channels-last 1×1
  // convolution with fewer than eight inputs. So that one takes its pixels first.
  const int64_t stride = options.stride()->front();
  if (stride > 1 && weight.size(2) == 1 && weight.size(1) < 8)
    return at::conv2d(at::avg_pool2d(input, 1, stride), weight);
  return Conv2dImpl::forward(input);
}

at::Tensor ConvolutionImpl::forward_adding(const at::Tensor& input, const at::Tensor& added) {
  const auto both = fused::try_convolution(*this, input, added);
  return both.defined() ? both : forward(input) + added;
}

Convolution convolution(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
  Convolution layer(
      torch::nn::Conv2dOptions(inputs, outputs, size).stride(stride).padding(size / 2).bias(false));
  layer->weight.set_data(layer->weight.detach().to(at::MemoryFormat::ChannelsLast));
  return layer;
}

at::Tensor through_stages(std::vector<Chain>& stages, at::Tensor maps) {
  for (int number = 1; auto& stage : stages) {
    maps = stage(maps);
    name_feature("stage" + std::to_string(number++), maps);
  }
  return maps;
}

std::vector<Convolution> BlockShape::convolutions() const {
  if (!bottleneck)
    return {convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)};
  const int64_t inner = outputs / 4 * widening;
  return {convolution(inputs, inner, 1), convolution(inner, inner, 3, stride),
          convolution(inner, outputs, 1)};
}

Stages Stages::of_resnet(const ModelSpec& spec) {
  const auto numbers = spec.numbers();
  if (numbers.empty() || numbers.size() > 2) {
    refuse("'", spec.arch, "' needs a depth and may add a width, as in ", spec.family(), "-18 or ",
           spec.family(), "-18-32");
  }
  static const std::map<int64_t, std::vector<int64_t>> published{
      {34, {3, 4, 6, 3}}, {50, {3, 4, 6, 3}}, {101, {3, 4, 23, 3}}, {152, {3, 8, 36, 3}}};
  const int64_t depth = numbers[0];
  Stages stages{.width = 64};
  if (published.contains(depth)) {
    stages.blocks = published.at(depth);
    stages.bottleneck = depth >= 50;
  } else if (depth > 2 && depth % 8 == 2 && depth != 1202) {
    stages.blocks.assign(4, depth / 8);
  } else if (depth > 2 && depth % 6 == 2) {  // He et al.'s CIFAR networks, up to depth 1202
    stages.blocks.assign(3, depth / 6);
    stages.width = 16;
  } else {
    refuse("'", spec.arch,
           "': the depth must be 34, 50, 101, 152, 8n+2 (10, 18, ...) or 6n+2 (20, 32, ...)");
  }
  if (numbers.size() == 2) stages.width = numbers[1];
  stages.stem = stages.width;
  return within_limits(spec, stages);
}

Stages Stages::of_wide_resnet(const ModelSpec& spec) {
  const auto numbers = spec.numbers();
  if (numbers.size() != 2 || numbers[0] < 10 || numbers[0] % 6 != 4) {
    refuse("'", spec.arch, "' needs a depth of 6n+4 and a width, as in wrn-28-10 or wrn-34-10");
  }
  return within_limits(spec, {16, 16 * numbers[1], std::vector<int64_t>(3, numbers[0] / 6)});
}

}  // namespace temper::nn
