// PreActResNet and WideResNet, which differ in their stages, key names and initial weights.
#include <temper/nn/models/stages.h>

#include <torch/nn/init.h>

namespace temper::nn {
namespace {

struct Variant {
  bool wide_keys = false;
  /// Whether a projecting shortcut takes the block's input before its BatchNorm and ReLU.
  bool raw_shortcut = false;
  bool last_batch_norm = true;
};

class PreActBlock : public torch::nn::Module {
 public:
  PreActBlock(const BlockShape& shape, const Variant& variant)
      : raw_shortcut_(variant.raw_shortcut) {
    for (const auto& layer : shape.convolutions()) add(layer);
    if (!shape.changes_shape()) return;
    shortcut_ = convolution(shape.inputs, shape.outputs, 1, shape.stride);
    if (variant.wide_keys) {
      register_module("convShortcut", shortcut_);
    } else {
      register_module("shortcut", Chain(shortcut_));
    }
  }

  at::Tensor forward(const at::Tensor& input) {
    const auto [activated, skip] = normalise(norms_[0], input, Activation::relu);
    auto x = activated;
    for (size_t i = 1; i < convolutions_.size(); ++i)
      x = normalise(norms_[i], convolutions_[i - 1](x), Activation::relu).output;
    if (!shortcut_) return convolutions_.back()->forward_adding(x, skip);
    return shortcut_->forward_adding(raw_shortcut_ ? skip : activated, convolutions_.back()(x));
  }

 private:
  void add(const Convolution& layer) {
    const auto number = std::to_string(convolutions_.size() + 1);
    norms_.push_back(register_module("bn" + number, BatchNorm(layer->options.in_channels())));
    convolutions_.push_back(register_module("conv" + number, layer));
  }

  bool raw_shortcut_;
  std::vector<BatchNorm> norms_;
  std::vector<Convolution> convolutions_;
  Convolution shortcut_ = nullptr;
};

class PreActNetwork : public BuiltInModel {
 protected:
  PreActNetwork(const ModelSpec& spec, const Stages& stages, const Variant& variant)
      : BuiltInModel(spec) {
    const bool wide = variant.wide_keys;
    stem_ = register_module("conv1", convolution(spec.channels, stages.stem, 3));
    for (size_t i = 0; i < stages.blocks.size(); ++i) {
      const auto number = std::to_string(i + 1);
      const auto& stage = stages_.emplace_back(stages.build<PreActBlock>(i, variant));
      if (wide) {
        register_module("block" + number, std::make_shared<Module>("Group"))
            ->register_module("layer", stage);
      } else {
        register_module("layer" + number, stage);
      }
    }
    if (variant.last_batch_norm)
      norm_ = register_module(wide ? "bn1" : "bn", BatchNorm(stages.features()));
    head_ =
        register_module(wide ? "fc" : "linear", torch::nn::Linear(stages.features(), spec.classes));
  }

 private:
  at::Tensor logits(const at::Tensor& normalised) override {
    auto x = stem_(normalised);
    x = through_stages(stages_, x);
    if (norm_) x = normalise(norm_, x, Activation::relu).output;
    return head_(at::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  }

  Convolution stem_ = nullptr;
  std::vector<Chain> stages_;
  BatchNorm norm_ = nullptr;
  torch::nn::Linear head_ = nullptr;
};

/// He et al. (2016). As Rice et al. (2020) train it, the shortcut takes the activated input and a
/// last BatchNorm precedes the pooling; other code bases differ in either.
template <bool kRawShortcut, bool kLastBatchNorm>
struct PreActResNet : PreActNetwork {
  using Options = NoOptions;
  PreActResNet(const ModelSpec& spec, Options /*options*/)
      : PreActNetwork(spec, Stages::of_resnet(spec), {false, kRawShortcut, kLastBatchNorm}) {}
};

/// Zagoruyko and Komodakis (2016), without dropout.
struct WideResNet : PreActNetwork {
  using Options = NoOptions;

  WideResNet(const ModelSpec& spec, Options /*options*/)
      : PreActNetwork(spec, Stages::of_wide_resnet(spec), {.wide_keys = true}) {
    for (const auto& item : named_parameters()) {
      if (item->dim() == 4)
        torch::nn::init::kaiming_normal_(item.value(), 0, torch::kFanOut, torch::kReLU);
      if (item.key() == "fc.bias") torch::nn::init::zeros_(item.value());
    }
  }
};

const bool kPreActAdded =
    models().add<PreActResNet<false, true>>("preact-resnet", "preact-resnet-DEPTH[-WIDTH]") &&
    models().add<PreActResNet<true, true>>(
        "preact-resnet-raw", "preact-resnet whose shortcuts take the block's raw input") &&
    models().add<PreActResNet<false, false>>("preact-resnet-nobn",
                                             "preact-resnet without the last BatchNorm") &&
    models().add<PreActResNet<true, false>>(
        "preact-resnet-raw-nobn", "preact-resnet with raw shortcuts and no last BatchNorm");
const bool kWideAdded = models().add<WideResNet>("wrn", "wrn-DEPTH-WIDEN");

}  // namespace
}  // namespace temper::nn
