#include <temper/nn/models/stages.h>

#include <torch/nn/init.h>

#include <numbers>

namespace temper::nn {
namespace {

void check_size(const ModelSpec& spec, int64_t least) {
  if (!spec.numbers().empty()) refuse("'", spec.arch, "' takes no numbers");
  if (std::min(spec.height, spec.width) < least)
    refuse(spec.arch, " needs images of at least ", least, "×", least);
}

/// Its weights are channels-last, and so are the maps, which pool several times as fast that way.
torch::nn::Conv2d before_pooling(int64_t inputs, int64_t outputs, int64_t size,
                                 int64_t padding = 0) {
  torch::nn::Conv2d layer(torch::nn::Conv2dOptions(inputs, outputs, size).padding(padding));
  layer->weight.set_data(layer->weight.detach().to(at::MemoryFormat::ChannelsLast));
  return layer;
}

/// The LeNet of the papers on randomised smoothing.
class LeNet : public BuiltInModel {
 public:
  using Options = NoOptions;

  LeNet(const ModelSpec& spec, Options /*options*/) : LeNet(spec, {20, 50, 500}, 0) {}

 protected:
  LeNet(const ModelSpec& spec, const std::array<int64_t, 3>& widths, int64_t padding)
      : BuiltInModel(spec) {
    const int64_t lost = 4 - 2 * padding;
    check_size(spec, 4 + 3 * lost);
    const auto reduced = [&](int64_t side) { return ((side - lost) / 2 - lost) / 2; };
    const int64_t features = widths[1] * reduced(spec.height) * reduced(spec.width);
    conv1_ = register_module("conv1", before_pooling(spec.channels, widths[0], 5, padding));
    conv2_ = register_module("conv2", before_pooling(widths[0], widths[1], 5, padding));
    fc1_ = register_module("fc1", torch::nn::Linear(features, widths[2]));
    fc2_ = register_module("fc2", torch::nn::Linear(widths[2], spec.classes));
  }

 private:
  at::Tensor logits(const at::Tensor& normalised) override {
    auto x = at::max_pool2d(conv1_(normalised).relu_(), 2);
    x = at::max_pool2d(conv2_(x).relu_(), 2);
    return fc2_(fc1_(x.flatten(1)).relu_());
  }

  torch::nn::Conv2d conv1_ = nullptr;
  torch::nn::Conv2d conv2_ = nullptr;
  torch::nn::Linear fc1_ = nullptr;
  torch::nn::Linear fc2_ = nullptr;
};

/// The MNIST network of Madry et al. (2018), with their initial weights.
class MadryCnn : public LeNet {
 public:
  MadryCnn(const ModelSpec& spec, Options /*options*/) : LeNet(spec, {32, 64, 1024}, 2) {
    // A normal distribution of deviation 0.1, cut off at twice that.
    const double reach = std::erf(std::numbers::sqrt2);
    for (const auto& parameter : parameters()) {
      if (parameter.dim() == 1)
        parameter.detach().fill_(0.1);
      else
        parameter.detach().uniform_(-reach, reach).erfinv_().mul_(0.1 * std::numbers::sqrt2);
    }
  }
};

/// The SmallCNN of Zhang et al. (2019), with their initial weights.
class TradesCnn : public BuiltInModel {
 public:
  using Options = NoOptions;

  TradesCnn(const ModelSpec& spec, Options /*options*/) : BuiltInModel(spec) {
    check_size(spec, 16);
    const auto extractor = register_module("feature_extractor", std::make_shared<Module>());
    int64_t inputs = spec.channels;
    for (const int64_t outputs : {32, 32, 64, 64}) {
      auto layer = before_pooling(std::exchange(inputs, outputs), outputs, 3);
      torch::nn::init::kaiming_normal_(layer->weight);
      torch::nn::init::zeros_(layer->bias);
      convolutions_.push_back(
          extractor->register_module(c10::str("conv", convolutions_.size() + 1), layer));
    }
    const auto reduced = [](int64_t side) { return ((side - 4) / 2 - 4) / 2; };
    const auto head = register_module("classifier", std::make_shared<Module>());
    fc1_ = head->register_module(
        "fc1", torch::nn::Linear(64 * reduced(spec.height) * reduced(spec.width), 200));
    fc2_ = head->register_module("fc2", torch::nn::Linear(200, 200));
    fc3_ = head->register_module("fc3", torch::nn::Linear(200, spec.classes));
    torch::nn::init::zeros_(fc3_->weight);
    torch::nn::init::zeros_(fc3_->bias);
  }

 private:
  at::Tensor logits(const at::Tensor& normalised) override {
    auto x = normalised;
    for (size_t i = 0; i < convolutions_.size(); i += 2)
      x = at::max_pool2d(convolutions_[i + 1](convolutions_[i](x).relu_()).relu_(), 2);
    x = at::dropout(fc1_(x.flatten(1)).relu_(), 0.5, is_training());
    return fc3_(fc2_(x).relu_());
  }

  std::vector<torch::nn::Conv2d> convolutions_;
  torch::nn::Linear fc1_ = nullptr;
  torch::nn::Linear fc2_ = nullptr;
  torch::nn::Linear fc3_ = nullptr;
};

/// The MNIST network of Wong et al. (2020). Its layers are named by their places in a Sequential.
class WongCnn : public BuiltInModel {
 public:
  using Options = NoOptions;

  WongCnn(const ModelSpec& spec, Options /*options*/) : BuiltInModel(spec) {
    check_size(spec, 4);
    const auto halving = [](int64_t inputs, int64_t outputs) {
      return torch::nn::Conv2d(torch::nn::Conv2dOptions(inputs, outputs, 4).stride(2).padding(1));
    };
    conv1_ = register_module("0", halving(spec.channels, 16));
    conv2_ = register_module("2", halving(16, 32));
    fc1_ = register_module("5", torch::nn::Linear(32 * (spec.height / 4) * (spec.width / 4), 100));
    fc2_ = register_module("7", torch::nn::Linear(100, spec.classes));
  }

 private:
  at::Tensor logits(const at::Tensor& normalised) override {
    return fc2_(fc1_(conv2_(conv1_(normalised).relu_()).relu_().flatten(1)).relu_());
  }

  torch::nn::Conv2d conv1_ = nullptr;
  torch::nn::Conv2d conv2_ = nullptr;
  torch::nn::Linear fc1_ = nullptr;
  torch::nn::Linear fc2_ = nullptr;
};

const bool kLeNetAdded = models().add<LeNet>("lenet", "lenet");
const bool kMadryCnnAdded = models().add<MadryCnn>("madry-cnn", "madry-cnn");
const bool kTradesCnnAdded = models().add<TradesCnn>("trades-cnn", "trades-cnn");
const bool kWongCnnAdded = models().add<WongCnn>("wong-cnn", "wong-cnn");

}  // namespace
}  // namespace temper::nn
