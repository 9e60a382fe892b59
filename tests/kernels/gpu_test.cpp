// What a GPU runs, apart from the calls into CUDA itself. Without one, it is emulated.
#include <temper/cli/program.h>
#include <temper/kernels/layers.h>
#include <temper/kernels/replays.h>
#include <temper/nn/interceptor.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>
#include <temper/train/learner.h>
#include <temper/train/recipe_reader.h>

#include <ATen/core/dispatch/Dispatcher.h>

#include <iostream>
#include <sstream>

namespace temper::test {
namespace {

using kernels::Activation;
using kernels::Tensors;

/// On a CPU, replaying means running the work again.
kernels::Replays::Capture counting_capture(int& captures) {
  return [&captures](at::Device where, const std::function<void()>& work) {
    ++captures;
    return where.is_cpu() ? work : kernels::capture_graph(where, work);
  };
}

}  // namespace

TEST_CASE("the GPU's fused layer equals the plain one for any size, type and alignment") {
  const kernels::GpuEmulation emulation;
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
    at::Tensor slope;
    const auto residual = channels == 5 ? at::Tensor() : maps(2).to(computed_in);
    const auto output = layer->forward(maps(1).to(computed_in), residual, &slope);
    return at::cat({output, layer->backward(maps(3).to(computed_in), slope, residual)});
  };
  CHECK(relative_error(results(kernels::gpu_layers, type),
                       results(kernels::portable_layers, at::kDouble)) < 3 * rounding(type));
}

TEST_CASE("a fused piece that differs or fails on first use steps aside with a notice") {
  const kernels::GpuEmulation emulation;
  const Notices notices;
  const Tensors one{at::ones({1}, device())};
  int plain_calls = 0;
  const auto plain = [&](const Tensors& given) { return ++plain_calls, Tensors{given[0] * 2}; };
  const auto twice = [&](const char* piece, const kernels::Operation& fused) {
    for (int i = 0; i < 2; ++i)
      CHECK(kernels::vetted(piece, one, fused, plain)[0].item<double>() == 2);
    return std::exchange(plain_calls, 0);
  };
  CHECK(twice("a sound piece", [](const Tensors& given) { return Tensors{given[0] + 1}; }) == 1);
  CHECK(notices.text().empty());
  CHECK(twice("a wrong piece", [](const Tensors& given) { return given; }) == 3);
  CHECK(twice("a NaN piece", [](const Tensors& given) { return Tensors{given[0] * NAN}; }) == 3);
  CHECK(twice("a failing piece",
              [](const Tensors&) -> Tensors { throw std::range_error("no kernel image"); }) == 3);
  CHECK_THAT(notices.text(), has("plain version of a wrong piece") && has("no kernel image"));
}

TEST_CASE("a replay sees new inputs and new weights, and another size gets its own") {
  int captures = 0;
  kernels::Replays replays(counting_capture(captures));
  const auto weight = at::zeros({1}, device());
  const auto work = [weight](const Tensors& given) { return Tensors{given[0] + weight}; };
  Tensors results;
  for (const int size : {2, 2, 2, 3, 2, 3, 3}) {
    weight.add_(10);
    results.push_back(
        replays.run("sum", {at::full({size}, std::ssize(results), weight.options()), {}}, work)[0]);
  }
  CHECK(captures == 2);
  CHECK(values(at::cat(results)) ==
        std::vector<double>{10, 10, 21, 21, 32, 32, 43, 43, 43, 54, 54, 65, 65, 65, 76, 76, 76});
}

TEST_CASE("work whose replay differs is never replayed") {
  int captures = 0;
  kernels::Replays replays(counting_capture(captures));
  const Notices notices;
  int calls = 0;
  const auto work = [&](const Tensors& given) { return Tensors{given[0] + std::pow(2, ++calls)}; };
  for (int i = 0; i < 4; ++i) {
    const auto result = replays.run("count", {at::zeros({1}, device())}, work)[0].item<double>();
    CHECK(result == std::pow(2, i == 1 ? 2 : calls));
  }
  CHECK(captures == 1);
  CHECK_THAT(notices.text(), has("not as a CUDA Graph"));
}

TEST_CASE("after its first uses, a training step never reads a value back") {
  const kernels::GpuEmulation emulation;
  const Notices notices;
  train::Learner learner(
      train::parse_recipe("data.path = '.'\nprecision = 'bf16'", "recipe",
                          {GENERATE("defense.name=pgd-at", "defense.name=trades")}),
      keyed_model({"resnet-8-8", 5}), dist::solo());
  auto batch = tiny_batch(6);
  batch.trusted = true;
  batch.key->samples = batch.key->samples.to(device());
  for (int i = 0; i < 2; ++i) learner.step(batch, {0, 6, 6}, 1);

  std::vector<std::string> waits;
  const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
    const bool reads = op.hasTag(at::Tag::data_dependent_output) ||
                       op.hasTag(at::Tag::dynamic_output_shape) ||
                       op.schema().name() == "aten::is_nonzero";
    // The generator's state is bytes on the CPU.
    const auto& first = stack[stack.size() - op.schema().arguments().size()];
    if (reads && first.toTensor().scalar_type() != at::kByte) waits.push_back(op.schema().name());
    op.callBoxed(stack);
  });
  const auto loss = learner.step(batch, {0, 6, 6}, 1);
  CHECK(waits.empty());
  CHECK(loss.item<double>() > 0);
  CHECK(waits.size() == 1);
  CHECK(notices.text().empty());
}

TEST_CASE("TF32 is off for convolutions while exact floats are asked for") {
  CHECK_FALSE(kernels::ExactFloats::convolutions_use_tf32());  // main asks for them
  const auto images = uniform(1, {8, 64, 16, 16}) - 0.5;
  const auto weight = uniform(2, {64, 64, 3, 3}) - 0.5;
  CHECK(relative_error(at::conv2d(images, weight),
                       at::conv2d(images.to(at::kDouble), weight.to(at::kDouble))) < 2e-5);
}

TEST_CASE("running out of GPU memory gets the way out") {
  const std::ostringstream shown;
  auto* console = std::cerr.rdbuf(shown.rdbuf());
  const int exit_code = cli::Program({}).run([] {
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
