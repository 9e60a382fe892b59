#include <temper/nn/models/stages.h>

namespace temper::nn {
namespace {

/// VGG (Simonyan and Zisserman, 2015), as "vgg-DEPTH[-HIDDEN[-SIDE]]". Without HIDDEN it ends in
/// one linear layer, as is usual on CIFAR, and with it in three, after pooling to SIDE×SIDE. It has
/// no dropout.
template <bool kBatchNorm>
class Vgg : public BuiltInModel {
 public:
  using Options = NoOptions;

  Vgg(const ModelSpec& spec, Options /*options*/) : BuiltInModel(spec) {
    static const std::map<int64_t, std::array<int, 5>> layers{
        {11, {1, 1, 2, 2, 2}}, {13, {2, 2, 2, 2, 2}}, {16, {2, 2, 3, 3, 3}}, {19, {2, 2, 4, 4, 4}}};
    const auto numbers = spec.numbers();
    const int64_t hidden = numbers.size() > 1 ? numbers[1] : 0;
    side_ = numbers.size() > 2 ? numbers[2] : 1;
    if (numbers.empty() || numbers.size() > 3 || !layers.contains(numbers[0]) || hidden > 16384 ||
        side_ < 1 || side_ > 16)
      refuse("'", spec.arch, "' needs a depth of 11, 13, 16 or 19, as in ", spec.family(),
             "-16 or ", spec.family(), "-16-4096-7");

    // The keys count the activations and poolings too.
    const auto features = register_module("features", std::make_shared<Module>("Features"));
    int key = 0;
    int64_t channels = spec.channels;
    for (size_t stage = 0; stage < stages_.size(); ++stage, ++key) {
      for (int i = 0; i < layers.at(numbers[0])[stage]; ++i, ++key) {
        const int64_t inputs = std::exchange(channels, std::min(64 << stage, 512));
        Layer& layer = stages_[stage].emplace_back();
        layer.convolution = features->register_module(
            std::to_string(key++),
            torch::nn::Conv2d(torch::nn::Conv2dOptions(inputs, channels, 3).padding(1)));
        if (kBatchNorm)
          layer.norm = features->register_module(std::to_string(key++), BatchNorm(channels));
      }
    }
    if (hidden == 0) {
      head_.push_back(register_module("classifier", torch::nn::Linear(channels, spec.classes)));
      return;
    }
    const auto head = register_module("classifier", std::make_shared<Module>("Head"));
    head_ = {head->register_module("0", torch::nn::Linear(channels * side_ * side_, hidden)),
             head->register_module("3", torch::nn::Linear(hidden, hidden)),
             head->register_module("6", torch::nn::Linear(hidden, spec.classes))};
  }

 private:
  struct Layer {
    torch::nn::Conv2d convolution = nullptr;
    BatchNorm norm = nullptr;
  };

  at::Tensor logits(const at::Tensor& normalised) override {
    if (std::min(normalised.size(2), normalised.size(3)) < 32)
      refuse("images are ", shape_text(normalised.sizes()), ", but VGG needs at least 32×32");
    auto x = normalised;
    for (auto& stage : stages_) {
      for (auto& [convolution, norm] : stage)
        x = norm ? normalise(norm, convolution(x), Activation::relu).output : convolution(x).relu();
      x = at::max_pool2d(x, 2, 2);
    }
    x = at::adaptive_avg_pool2d(x, {side_, side_}).flatten(1);
    for (size_t i = 0; i + 1 < head_.size(); ++i) x = head_[i](x).relu();
    return head_.back()(x);
  }

  std::array<std::vector<Layer>, 5> stages_;
  std::vector<torch::nn::Linear> head_;
  int64_t side_;
};

const bool kVggAdded = models().add<Vgg<true>>("vgg", "vgg-DEPTH[-HIDDEN[-SIDE]]") &&
                       models().add<Vgg<false>>("vgg-nobn", "VGG without BatchNorm");

}  // namespace
}  // namespace temper::nn
