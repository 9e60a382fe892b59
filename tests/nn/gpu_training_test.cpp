#include <temper/nn/fused/gpu_training.h>
#include <temper/nn/interceptor.h>
#include <temper/nn/losses.h>
#include <temper/nn/precision.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd.h>

namespace temper::test {

TEST_CASE("the fused BatchNorm has the plain one's results, gradients and statistics",
          "[kernels][.gpu]") {
  const Notices notices;
  const auto type = GENERATE(at::kBFloat16, at::kHalf);
  const auto activation =
      GENERATE(kernels::Activation::none, kernels::Activation::relu, kernels::Activation::silu);
  const int64_t channels = GENERATE(8, 72);
  const bool second_order = GENERATE(false, true);
  const auto results = [&](at::ScalarType computed_in) {
    const auto maps = [&](uint64_t seed) {
      const auto drawn = (uniform(seed, {5, channels, 9, 7}) * 3 - 1).to(type).to(computed_in);
      return drawn.contiguous(at::MemoryFormat::ChannelsLast).requires_grad_();
    };
    nn::BatchNorm norm(channels);
    norm->to(device());
    norm->weight.data().copy_(uniform(5, {channels}) + 0.5);
    norm->bias.data().copy_(uniform(6, {channels}) - 0.5);
    const nn::fused::GpuTraining fused(true);
    kernels::TensorVector leaves{maps(1), norm->weight, norm->bias, maps(2)};
    const auto [output, skip] = nn::fused::normalise(norm, leaves[0], activation, leaves[3]);
    CHECK((output.grad_fn()->name().find("FusedBatchNorm") != std::string::npos) ==
          (computed_in == type));
    auto found =
        torch::autograd::grad({output, skip}, leaves, {maps(3), maps(4)}, true, second_order);
    CHECK(found[0].requires_grad() == second_order);
    found.insert(found.end(),
                 {output, norm->running_mean, norm->running_var, norm->num_batches_tracked});
    return found;
  };
  const auto narrow = results(type);
  const auto truth = results(at::kFloat);
  for (size_t i = 0; i < truth.size(); ++i) {
    CAPTURE(type, activation, channels, second_order, i);
    // The plain operations round before the ReLU, which then opens elsewhere.
    CHECK(relative_error(narrow[i], truth[i]) < (second_order ? 0.1 : 2 * rounding(type)));
  }
  CHECK(notices.text().empty());
}

TEST_CASE("a training pass on Temper's layers is as near to float32 as one on libtorch's",
          "[.gpu][hopper]") {
  const Notices notices;
  const std::string arch =
      GENERATE("preact-resnet-8-8", "resnet-8-8", "dm-wrn-10-1", "small-cnn-8");
  const auto batch = tiny_batch(12);
  int batch_norms = 0;
  const auto gradient = [&](nn::Precision precision, bool fused) {
    const auto module = keyed_model({arch, 5, 3, 8, 8});
    const auto model = fused ? nn::Classifier(module).for_training() : nn::Classifier(module);
    batch_norms = 0;
    const auto logits = [&] {
      const nn::Autocast mixed(device(), precision);
      model(batch.images);  // the first pass is compared with plain ones
      const nn::Interceptor watch(
          [&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
            batch_norms += op.schema().name() == "aten::batch_norm" ? 1 : 0;
            op.callBoxed(stack);
          });
      return model(batch.images);
    }();
    (1024 * nn::cross_entropy(logits, batch.labels).mean()).backward();
    return gradients(*module);
  };
  CAPTURE(arch);
  const auto truth = gradient(nn::Precision::fp32, false);
  const double plain = relative_error(gradient(nn::Precision::fp16, false), truth);
  CHECK(batch_norms > 0);
  CHECK(relative_error(gradient(nn::Precision::fp16, true), truth) < 2 * plain + 0.03);
  CHECK(batch_norms == 0);
  CHECK(notices.text().empty());
}

TEST_CASE(
    "a training pass whose layers lose one weight's gradient is found, and nothing is changed",
    "[.gpu]") {
  const bool planted = GENERATE(false, true);
  const auto precision = GENERATE(nn::Precision::bf16, nn::Precision::fp16);
  const auto module = keyed_model({"preact-resnet-8-8", 5, 3, 8, 8});
  const auto gain = module->register_parameter("gain", at::ones({3, 8, 8}, device()));
  const nn::Classifier plain(
      [&](const at::Tensor& images) {
        const bool loses = planted && nn::fused::GpuTraining::active();
        return module->forward(images * (loses ? gain.lerp(gain.detach(), 0.75) : gain));
      },
      module);
  const Fallbacks fallbacks;
  const nn::Autocast mixed(device(), precision);
  const auto gradient = [&](const nn::Classifier& model) {
    return torch::autograd::grad({model(tiny_batch(12).images).square().sum()}, {gain})[0];
  };
  CHECK(relative_error(gradient(plain.for_training()), gradient(plain)) < 0.4);
  CHECK(fallbacks.texts().size() == (planted ? 1 : 0));
  CHECK(module->buffers().back().item<int>() == 2);  // a BatchNorm's count of batches
}

}  // namespace temper::test
