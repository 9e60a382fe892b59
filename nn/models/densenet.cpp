#include <temper/nn/models/stages.h>
#include <temper/nn/network.h>

#include <torch/nn/init.h>

namespace temper::nn {
namespace {

/// DenseNet-BC (Huang et al., 2017), as "densenet-DEPTH[-GROWTH]". The usual one for CIFAR has a
/// 3×3 stem, and puts new maps before the old. torchvision's has a 7×7 stem with pooling, and other
/// keys.
template <bool kTorchvision>
class DenseNet : public BuiltInModel {
 public:
  using Options = NoOptions;

  DenseNet(const ModelSpec& spec, Options /*options*/) : BuiltInModel(spec) {
    static const std::map<int64_t, std::array<int, 4>> depths{{121, {6, 12, 24, 16}},
                                                              {161, {6, 12, 36, 24}},
                                                              {169, {6, 12, 32, 32}},
                                                              {201, {6, 12, 48, 32}}};
    auto numbers = spec.numbers();
    if (numbers.size() == 1) numbers.push_back(numbers[0] == 161 ? 48 : 32);
    if (numbers.size() != 2 || !depths.contains(numbers[0]) || numbers[1] < 1 || numbers[1] > 128)
      refuse("'", spec.arch,
             "' needs a depth of 121, 161, 169 or 201, and may add a growth rate up to 128, as in ",
             spec.family(), "-121-12");
    const int64_t growth = numbers[1];
    const auto group = [](Module& parent, const std::string& name) -> Module& {
      return *parent.register_module(name, std::make_shared<Module>("Group"));
    };
    Module& features = kTorchvision ? group(*this, "features") : *this;
    const std::string norm = kTorchvision ? "norm" : "bn";
    const auto unit = [&](Module& parent, const std::string& number, int64_t inputs,
                          int64_t outputs, int64_t size) {
      return Unit{parent.register_module(norm + number, BatchNorm(inputs)),
                  parent.register_module("conv" + number, convolution(inputs, outputs, size))};
    };

    int64_t channels = 2 * growth;
    stem_ = features.register_module(
        kTorchvision ? "conv0" : "conv1",
        convolution(spec.channels, channels, kTorchvision ? 7 : 3, kTorchvision ? 2 : 1));
    if (kTorchvision) stem_norm_ = features.register_module("norm0", BatchNorm(channels));
    for (size_t stage = 0; stage < blocks_.size(); ++stage) {
      const auto number = std::to_string(stage + 1);
      Module& block = group(features, (kTorchvision ? "denseblock" : "dense") + number);
      for (int i = 0; i < depths.at(numbers[0])[stage]; ++i, channels += growth) {
        Module& layer =
            group(block, kTorchvision ? "denselayer" + std::to_string(i + 1) : std::to_string(i));
        blocks_[stage].push_back(
            {unit(layer, "1", channels, 4 * growth, 1), unit(layer, "2", 4 * growth, growth, 3)});
      }
      if (stage + 1 == blocks_.size()) break;
      transitions_.push_back(unit(group(features, (kTorchvision ? "transition" : "trans") + number),
                                  "", channels, channels / 2, 1));
      channels /= 2;
    }
    norm_ = features.register_module(kTorchvision ? "norm5" : "bn", BatchNorm(channels));
    head_ = register_module(kTorchvision ? "classifier" : "linear",
                            torch::nn::Linear(channels, spec.classes));
    for (const auto& weight : parameters()) {
      if (kTorchvision && weight.dim() == 4) torch::nn::init::kaiming_normal_(weight);
    }
  }

 private:
  struct Unit {
    BatchNorm norm;
    Convolution convolution;

    at::Tensor operator()(const at::Tensor& input) {
      return convolution(normalise(norm, input, Activation::relu).output);
    }
  };

  at::Tensor logits(const at::Tensor& normalised) override {
    auto x = stem_(normalised);
    if (kTorchvision)
      x = at::max_pool2d(normalise(stem_norm_, x, Activation::relu).output, 3, 2, 1);
    for (size_t stage = 0; stage < blocks_.size(); ++stage) {
      for (auto& [narrow, grow] : blocks_[stage])
        x = kTorchvision ? at::cat({x, grow(narrow(x))}, 1) : at::cat({grow(narrow(x)), x}, 1);
      name_feature("stage" + std::to_string(stage + 1), x);
      if (stage < transitions_.size()) x = at::avg_pool2d(transitions_[stage](x), 2);
    }
    return head_(
        at::adaptive_avg_pool2d(normalise(norm_, x, Activation::relu).output, {1, 1}).flatten(1));
  }

  Convolution stem_ = nullptr;
  BatchNorm stem_norm_ = nullptr;
  std::array<std::vector<std::array<Unit, 2>>, 4> blocks_;
  std::vector<Unit> transitions_;
  BatchNorm norm_ = nullptr;
  torch::nn::Linear head_ = nullptr;
};

const bool kDenseNetAdded = models().add<DenseNet<false>>("densenet", "densenet-DEPTH[-GROWTH]") &&
                            models().add<DenseNet<true>>(
                                "torchvision-densenet", "torchvision's DenseNet, for large images");

}  // namespace
}  // namespace temper::nn
