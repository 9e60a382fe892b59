#include <temper/apps/process/program.h>
#include <temper/attacks/attack.h>
#include <temper/kernels/layers.h>
#include <temper/kernels/step.h>
#include <temper/kernels/threshold.h>
#include <temper/nn/interceptor.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/api/module.h>

#include <iostream>
#include <sstream>

namespace temper::test {
namespace {

using kernels::Activation;
using kernels::TensorVector;

}  // namespace

TEST_CASE("the GPU's fused layer equals the plain one for any size, type and alignment",
          "[kernels][.gpu]") {
  const Notices notices;
  const auto type = GENERATE(at::kFloat, at::kHalf, at::kBFloat16);
  const auto activation = GENERATE(Activation::none, Activation::relu, Activation::silu);
  const int64_t channels = GENERATE(1, 5, 96);
  const int64_t offset = GENERATE(0, 1);
  const auto maps = [&](uint64_t seed) {
    const auto values = (uniform(seed, {3, channels, 5, 7}) * 4 - 2).to(type);
    return misaligned(values.contiguous(at::MemoryFormat::ChannelsLast), offset);
  };
  const auto results = [&](const auto& backend, at::ScalarType computed_in) {
    const auto layer =
        backend(at::TensorOptions(device()).dtype(computed_in))->pointwise(channels, activation);
    layer->load(uniform(4, {channels}) + 0.5, uniform(5, {channels}) - 0.5);
    at::Tensor local_grad;
    const auto residual = channels == 5 ? at::Tensor() : maps(2).to(computed_in);
    const auto output = layer->forward(maps(1).to(computed_in), residual, &local_grad);
    return at::cat({output, layer->backward(maps(3).to(computed_in), local_grad, residual)});
  };
  CHECK(relative_error(results(kernels::gpu_layers, type),
                       results(kernels::portable_layers, at::kDouble)) < 3 * rounding(type));
  CHECK(notices.text().empty());
}

TEST_CASE("a fused piece that differs or fails on first use falls back with a notice", "[.gpu]") {
  const Notices notices;
  const TensorVector one{at::ones({1}, device())};
  int plain_calls = 0;
  const auto plain = [&](const TensorVector& given) {
    return ++plain_calls, TensorVector{given[0] * 2};
  };
  const auto twice = [&](const char* piece, const kernels::Operation& fused) {
    for (int i = 0; i < 2; ++i)
      CHECK(kernels::run_verified(piece, one, fused, plain)[0].item<double>() == 2);
    return std::exchange(plain_calls, 0);
  };
  CHECK(twice("a sound piece",
              [](const TensorVector& given) { return TensorVector{given[0] + 1}; }) == 1);
  CHECK(notices.text().empty());
  CHECK(twice("a wrong piece", [](const TensorVector& given) { return given; }) == 3);
  CHECK(twice("a NaN piece",
              [](const TensorVector& given) { return TensorVector{given[0] * NAN}; }) == 3);
  CHECK(twice("a failing piece", [](const TensorVector&) -> TensorVector {
          throw std::range_error("no kernel image");
        }) == 3);
  CHECK_THAT(notices.text(), has("plain version of a wrong piece") && has("no kernel image"));
}

TEST_CASE("a kernel that writes nothing, or goes wrong only later, is found", "[.gpu]") {
  const Fallbacks fallbacks;
  const TensorVector zero{at::zeros({4}, device())};
  const auto plain = [](const TensorVector& given) { return TensorVector{given[0].clone()}; };
  const auto nothing = [](const TensorVector& given) {
    return TensorVector{at::empty_like(given[0])};
  };
  CHECK(kernels::run_verified("an idle piece", zero, nothing, plain)[0].equal(zero[0]));

  const auto late = [](const TensorVector& given) { return TensorVector{given[0].clamp_max(2)}; };
  for (int use = 0; use < 6; ++use) {
    const auto given = zero[0] + use;
    CHECK(kernels::run_verified("a late piece", {given}, late, plain, 5)[0].equal(given));
  }
  CHECK(fallbacks.texts().size() == 2);
}

TEST_CASE("memory that is not written reads as NaN during a check, on any device", "[gpu]") {
  const auto options = at::TensorOptions(device());
  at::ones({64}, options).reset();
  const kernels::UninitialisedAsNan unwritten;
  CHECK(at::empty({64}, options).isnan().all().item<bool>());
  CHECK(at::empty_like(at::zeros({64}, options.dtype(at::kByte))).eq(0x55).all().item<bool>());
}

TEST_CASE("the L1 projection's kernel passes its check on points of the sphere", "[.gpu]") {
  const Fallbacks fallbacks;
  const auto sizes = uniform(3, {16, 192}, at::kDouble);
  const auto amount = kernels::shrinkage(sizes, at::ones_like(sizes), sizes.flip(1).sum(1, true));
  CHECK(amount.abs().max().item<double>() < 1e-12);
  CHECK(fallbacks.texts().empty());
}

TEST_CASE("a step in the wrong direction on three pixels of a batch is found", "[.gpu]") {
  const Notices notices;
  const auto clean = uniform(1, {128, 3, 32, 32});
  const auto step = [&](const TensorVector& given) {
    const kernels::StepRule rule{kernels::Norm::linf, 8.0 / 255, 2.0 / 255};
    return TensorVector{kernels::plain::step(clean, given[0], clean, rule).point};
  };
  const auto wrong = [&](const TensorVector& given) {
    const auto gradient = given[0].clone();
    gradient.view(-1).narrow(0, 70'000, 3).neg_();
    return step({gradient});
  };
  const TensorVector gradient{uniform(2, clean.sizes()) - 0.5};
  CHECK(kernels::run_verified("a planted step", gradient, wrong, step)[0].equal(step(gradient)[0]));
  CHECK_THAT(notices.text(), has("plain version of a planted step"));
}

TEST_CASE("TF32 is off for convolutions while exact floats are asked for", "[gpu]") {
  CHECK_FALSE(kernels::convolutions_allow_tf32());  // main asks for them
  const auto images = uniform(1, {8, 64, 16, 16}) - 0.5;
  const auto weight = uniform(2, {64, 64, 3, 3}) - 0.5;
  CHECK(relative_error(at::conv2d(images, weight),
                       at::conv2d(images.to(at::kDouble), weight.to(at::kDouble))) < 2e-5);
}

TEST_CASE("a traced convolution that allows TF32 gives verdicts without it", "[.gpu]") {
  const auto images = uniform(1, {8, 64, 16, 16});
  const auto weight = uniform(2, {64, 64, 16, 16}) - 0.5;
  torch::jit::Module traced("Traced");
  traced.register_parameter("weight", weight, false);
  traced.define(R"(def forward(self, x):
      return torch._convolution(x, self.weight, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1,
                                False, False, True, True).flatten(1)
)");
  std::vector<bool> allowed;
  const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
    if (op.schema().name() == "aten::_convolution") allowed.push_back(stack.back().toBool());
    op.callBoxed(stack);
  });
  const auto logits = attacks::plain_logits(traced, images);
  CHECK(allowed == std::vector{false});
  CHECK(relative_error(
            logits, at::conv2d(images.to(at::kDouble), weight.to(at::kDouble)).flatten(1)) < 2e-5);
}

TEST_CASE("running out of GPU memory gets the way out", "[gpu]") {
  const std::ostringstream shown;
  auto* console = std::cerr.rdbuf(shown.rdbuf());
  const int exit_code = apps::Program({}).run([] {
    if (device().is_cuda()) at::empty({int64_t{1} << 40}, device());
    C10_THROW_ERROR(OutOfMemoryError,
                    "CUDA out of memory. GPU 0 has 80 GiB of which 1 GiB is free. More");
    return 0;
  });
  std::cerr.rdbuf(console);
  CHECK(exit_code == 1);
  CHECK_THAT(shown.str(), has("lower the batch size") && has("is free)"));
}

}  // namespace temper::test
