#include <temper/nn/models/stages.h>

namespace temper::nn {
namespace {

void check_size(const ModelSpec& spec, int64_t least) {
  if (!spec.numbers().empty()) refuse("'", spec.arch, "' takes no numbers");
  if (std::min(spec.height, spec.width) < least)
    refuse(spec.arch, " needs images of at least ", least, "×", least);
}

/// The LeNet of the papers on randomised smoothing.
class LeNet : public BuiltInModel {
 public:
  using Options = NoOptions;

  LeNet(const ModelSpec& spec, Options /*options*/) : BuiltInModel(spec) {
    check_size(spec, 16);
    const auto reduced = [](int64_t side) { return ((side - 4) / 2 - 4) / 2; };
    conv1_ = register_module("conv1", torch::nn::Conv2d(spec.channels, 20, 5));
    conv2_ = register_module("conv2", torch::nn::Conv2d(20, 50, 5));
    fc1_ = register_module("fc1",
                           torch::nn::Linear(50 * reduced(spec.height) * reduced(spec.width), 500));
    fc2_ = register_module("fc2", torch::nn::Linear(500, spec.classes));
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
const bool kWongCnnAdded = models().add<WongCnn>("wong-cnn", "wong-cnn");

}  // namespace
}  // namespace temper::nn
