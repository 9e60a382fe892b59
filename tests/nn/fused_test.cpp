#include <temper/nn/fused/fast_path.h>
#include <temper/nn/guard.h>
#include <temper/nn/precision.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::test {
namespace {

using nn::fused::Backend;
using nn::fused::FastPath;

std::pair<at::Tensor, at::Tensor> logits_and_gradient(const nn::Classifier::Forward& forward,
                                                      const at::Tensor& images) {
  const auto input = images.detach().requires_grad_();
  const auto logits = forward(input);
  const auto pull = uniform(77, logits.sizes(), logits.scalar_type()) - 0.5;
  return {logits, torch::autograd::grad({logits}, {input}, {pull})[0]};
}

void check_equals_plain(const nn::Classifier& model, const at::Tensor& images, Backend backend,
                        double tolerance, nn::Precision precision = nn::Precision::fp32) {
  const nn::BnStateGuard guard(model);
  const auto plain = logits_and_gradient(model, images);
  const nn::Autocast mixed(device(), precision);
  const FastPath fast(model, images, backend);
  REQUIRE(fast.obstacle().empty());
  const auto fused = logits_and_gradient(std::cref(fast), images);
  CHECK(relative_error(fused.first, plain.first) < tolerance);
  // A ReLU at zero within rounding may open on one path only, which shows in its own sample.
  const auto lengths = [](const at::Tensor& batch) { return batch.flatten(1).norm(2, {1}); };
  CHECK((lengths(fused.second - plain.second) / lengths(plain.second)).median().item<double>() <
        20 * tolerance);
  CHECK(relative_error(fused.second, plain.second) < std::min(1000 * tolerance, 0.4));
  CHECK(fast(images).equal(fused.first));
}

struct Reversed : torch::autograd::Function<Reversed> {
  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/, const at::Tensor& x) {
    return x * 1;
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return {-gradients[0]};
  }
};

}  // namespace

TEST_CASE("the fast path equals plain autograd for every architecture, also after an SGD step") {
  const std::string arch =
      GENERATE("resnet-18-5", "resnet-50-2", "resnet-8", "preact-resnet-18-8", "preact-resnet-50-2",
               "wrn-16-2", "small-cnn-3", "dm-wrn-10-1", "dm-preact-resnet-10-4",
               "preact-resnet-raw-nobn-10-4", "torchvision-resnet-10-8");
  const auto type = GENERATE(at::kFloat, at::kDouble);
  const auto backend = GENERATE(Backend::fastest, Backend::portable);
  const kernels::GpuEmulation emulation(backend == Backend::fastest &&
                                        GENERATE(with_and_without_emulation()) == 1);
  CAPTURE(arch, type, backend);
  const double tolerance = type == at::kFloat ? 2e-5 : 1e-12;
  const auto module = keyed_model({arch, 7, 3, 13, 10, {{0.4, 0.5, 0.6}, {0.25}}}, type);
  const nn::Classifier model(module);
  const auto images = uniform(1, {5, 3, 13, 10}, type);
  check_equals_plain(model, images, backend, tolerance);

  model(images).square().mean().backward();
  for (const auto& weight : module->parameters()) weight.data().sub_(weight.grad().sign(), 0.01);
  check_equals_plain(model, images, backend, tolerance);
}

TEST_CASE("the fast path takes any batch size and layout") {
  const kernels::GpuEmulation emulation(GENERATE(with_and_without_emulation()) == 1);
  const nn::Classifier model(keyed_model({"wrn-10-1", 3, 1, 6, 9}));
  for (const int64_t size : {70, 1, 33}) {
    check_equals_plain(model, uniform(size, {size, 1, 9, 6}).transpose(2, 3), Backend::fastest,
                       2e-5);
  }
}

TEST_CASE("the fast path computes in autocast's type") {
  const kernels::GpuEmulation emulation(GENERATE(with_and_without_emulation()) == 1);
  const nn::Classifier model(tiny_model());
  const auto images = tiny_batch(6).images;
  check_equals_plain(model, images, Backend::fastest, 2e-2, nn::Precision::bf16);
  check_equals_plain(model, images, Backend::fastest, 4e-3, nn::Precision::fp16);
}

TEST_CASE("a user's model made of known operations takes the fast path") {
  const kernels::GpuEmulation emulation(GENERATE(with_and_without_emulation()) == 1);
  const auto weight = [](uint64_t seed, at::IntArrayRef sizes) {
    return uniform(seed, sizes) - 0.5;
  };
  const nn::Classifier model([&](const at::Tensor& images) {
    const auto stem =
        at::silu(at::conv2d(images * 2 - 1, weight(1, {6, 3, 3, 2}), weight(2, {6}), 1, "same"));
    const auto grouped = at::conv2d(stem, weight(3, {6, 2, 3, 3}), {}, 1, 2, 2, 3);
    const auto pooled = at::avg_pool2d(at::max_pool2d(grouped.relu() + stem + stem, 3, 2, 1), 2);
    return at::linear(pooled.reshape({at::_ops::sym_size_int::call(images, 0).expect_int(), -1}),
                      weight(4, {4, 24}));
  });
  check_equals_plain(model, uniform(1, {3, 3, 8, 8}), GENERATE(Backend::fastest, Backend::portable),
                     2e-5);
}

TEST_CASE("the fast path steps aside, with a notice, from what it cannot vouch for") {
  const auto images = uniform(1, {3, 2, 4, 4});
  const auto check_steps_aside = [&](const char* cause, const nn::Classifier::Forward& layer) {
    const Notices notices;
    const nn::Classifier model([&](const at::Tensor& x) { return layer(x).mean({2, 3}); });
    const FastPath fast(model, images);
    CHECK_THAT(fast.obstacle(), has(cause));
    CHECK_THAT(notices.text(), has("plain autograd"));
    CHECK(logits_and_gradient(std::cref(fast), images)
              .second.equal(logits_and_gradient(model, images).second));
  };
  check_steps_aside("aten::tanh", [](const at::Tensor& x) { return x.tanh(); });
  check_steps_aside("aten::sum",
                    [](const at::Tensor& x) { return x.sum().item<double>() > 0 ? x : -x; });
  check_steps_aside("grad off", [](const at::Tensor& x) { return Reversed::apply(x); });
  check_steps_aside("logits differ", [](const at::Tensor& x) { return x * x.size(0); });
}

}  // namespace temper::test
