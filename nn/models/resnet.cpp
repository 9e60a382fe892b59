#include <temper/nn/models/stages.h>

#include <torch/nn/init.h>

namespace temper::nn {
namespace {

struct ResNetVariant {
  /// "downsample" and "fc", where others have "shortcut" and "linear".
  bool torchvision_keys = false;
  /// 7×7 with a stride of 2, where others are 3×3.
  bool large_stem = false;
  bool max_pooling = false;
  /// Option A of the paper: a shortcut takes every second pixel, and is padded with channels of
  /// zeros.
  bool padded_shortcuts = false;
  /// Bottlenecks of twice the inner width, as in WideResNet-50-2.
  bool wide = false;
};

class PostActBlock : public torch::nn::Module {
 public:
  PostActBlock(const BlockShape& shape, const ResNetVariant& variant) {
    for (const auto& layer : shape.convolutions()) add(layer);
    if (shape.changes_shape() && variant.padded_shortcuts) {
      padded_ = shape;
    } else if (shape.changes_shape()) {
      shortcut_ = convolution(shape.inputs, shape.outputs, 1, shape.stride);
      shortcut_norm_ = BatchNorm(shape.outputs);
      register_module(variant.torchvision_keys ? "downsample" : "shortcut",
                      Chain(shortcut_, shortcut_norm_));
    }
  }

  at::Tensor forward(const at::Tensor& input) {
    auto x = input;
    for (size_t i = 0; i + 1 < convolutions_.size(); ++i)
      x = normalise(norms_[i], convolutions_[i](x), Activation::relu).output;
    x = convolutions_.back()(x);
    if (!shortcut_)
      return normalise(norms_.back(), x, Activation::relu, padded_ ? padded(input) : input).output;
    x = normalise(norms_.back(), x, Activation::none).output;
    return normalise(shortcut_norm_, shortcut_(input), Activation::relu, x).output;
  }

 private:
  at::Tensor padded(const at::Tensor& input) const {
    const auto& shape = padded_.value();
    const int64_t half = (shape.outputs - shape.inputs) / 2;
    return at::constant_pad_nd(at::avg_pool2d(input, 1, shape.stride),
                               {0, 0, 0, 0, half, shape.outputs - shape.inputs - half});
  }

  void add(const Convolution& layer) {
    const auto number = std::to_string(convolutions_.size() + 1);
    convolutions_.push_back(register_module("conv" + number, layer));
    norms_.push_back(register_module("bn" + number, BatchNorm(layer->options.out_channels())));
  }

  std::vector<Convolution> convolutions_;
  std::vector<BatchNorm> norms_;
  Convolution shortcut_ = nullptr;
  BatchNorm shortcut_norm_ = nullptr;
  std::optional<BlockShape> padded_;
};

/// ResNet (He et al., 2016).
template <ResNetVariant kVariant>
class ResNet : public BuiltInModel {
 public:
  using Options = NoOptions;

  ResNet(const ModelSpec& spec, Options /*options*/) : BuiltInModel(spec) {
    auto stages = Stages::of_resnet(spec);
    if (kVariant.wide && !stages.bottleneck)
      refuse("'", spec.arch, "': the depth must be 50, 101 or 152");
    if (kVariant.wide && stages.width == 2)
      refuse("'", spec.arch, "' would be 2 channels wide; leave out the -2");
    stages.widening = kVariant.wide ? 2 : 1;
    stem_ = register_module("conv1",
                            convolution(spec.channels, stages.stem, kVariant.large_stem ? 7 : 3,
                                        kVariant.large_stem ? 2 : 1));
    norm_ = register_module("bn1", BatchNorm(stages.stem));
    for (size_t i = 0; i < stages.blocks.size(); ++i) {
      stages_.push_back(register_module("layer" + std::to_string(i + 1),
                                        stages.build<PostActBlock>(i, kVariant)));
    }
    head_ = register_module(kVariant.torchvision_keys ? "fc" : "linear",
                            torch::nn::Linear(stages.features(), spec.classes));
    for (const auto& weight : parameters()) {
      if (kVariant.large_stem && weight.dim() == 4)
        torch::nn::init::kaiming_normal_(weight, 0, torch::kFanOut, torch::kReLU);
    }
  }

 private:
  at::Tensor logits(const at::Tensor& normalised) override {
    auto x = normalise(norm_, stem_(normalised), Activation::relu).output;
    if (kVariant.max_pooling) x = at::max_pool2d(x, 3, 2, 1);
    x = through_stages(stages_, x);
    return head_(at::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  }

  Convolution stem_ = nullptr;
  BatchNorm norm_ = nullptr;
  std::vector<Chain> stages_;
  torch::nn::Linear head_ = nullptr;
};

const bool kResNetAdded =
    models().add<ResNet<ResNetVariant{}>>("resnet", "resnet-DEPTH[-WIDTH]") &&
    models().add<ResNet<ResNetVariant{true, true, true}>>(
        "torchvision-resnet", "torchvision's ResNet, for large images") &&
    models().add<ResNet<ResNetVariant{true, true, true, false, true}>>(
        "torchvision-wide-resnet", "torchvision's ResNet with bottlenecks twice as wide") &&
    models().add<ResNet<ResNetVariant{true}>>("cifar-resnet",
                                              "ResNet with torchvision's keys and a 3×3 stem") &&
    models().add<ResNet<ResNetVariant{true, false, true}>>(
        "cifar-resnet-pool", "cifar-resnet with max pooling after the stem") &&
    models().add<ResNet<ResNetVariant{.padded_shortcuts = true}>>(
        "padded-resnet", "ResNet with zero-padded shortcuts that have no weights");

}  // namespace
}  // namespace temper::nn
