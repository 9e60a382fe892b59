#include <temper/kernels/cpu/instruction_sets.h>
#include <temper/kernels/layers.h>
#include <temper/nn/losses.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/process.h>
#include <temper/tests/support/testing.h>

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

namespace temper::test {
namespace {

using kernels::Activation;

at::Tensor draw(uint64_t seed, at::IntArrayRef sizes, at::ScalarType type) {
  const auto values = (uniform(seed, sizes) - 0.5).to(at::kCPU, type);
  return sizes.size() == 4 ? values.contiguous(at::MemoryFormat::ChannelsLast) : values;
}

struct Case {
  int64_t batch;
  kernels::Extent input;
  int64_t outputs;
  int64_t kernel = 3;
  int64_t stride = 1;

  kernels::ConvolutionShape shape() const {
    const int64_t pad = kernel / 2;
    return {input,
            {outputs, (input[1] - 1) / stride + 1, (input[2] - 1) / stride + 1},
            {kernel, kernel},
            {stride, stride},
            {1, 1},
            {pad, pad},
            {pad, pad}};
  }
  at::Tensor maps(uint64_t seed, const kernels::Extent& extent, at::ScalarType type) const {
    return draw(seed, {batch, extent[0], extent[1], extent[2]}, type);
  }
  at::Tensor weight(at::ScalarType type) const {
    return draw(3, {outputs, input[0], kernel, kernel}, type);
  }
};

/// Tiles of 4 and of 2, chunks of each thread's own and shared ones, and one tile in all.
const std::vector<Case> kWinogradCases{{7, {16, 23, 18}, 48},
                                       {3, {32, 7, 9}, 80},
                                       {19, {16, 6, 5}, 16},
                                       {131, {144, 3, 4}, 128},
                                       {1, {16, 2, 2}, 48}};
/// Stems and strides.
const std::vector<Case> kDirectCases{{3, {3, 7, 9}, 16},          {2, {1, 11, 6}, 24, 7, 2},
                                     {5, {20, 9, 8}, 33, 3, 2},   {5, {16, 9, 8}, 32, 1, 2},
                                     {4, {32, 7, 10}, 112, 3, 2}, {3, {48, 5, 11}, 16, 1},
                                     {2, {16, 9, 4}, 16, 5, 3}};

at::Tensor layer_results(const Case& given, Activation activation, kernels::LayerBackend& backend,
                         at::ScalarType type) {
  const auto shape = given.shape();
  const auto before = backend.pointwise(shape.input[0], activation);
  const auto convolution = backend.convolution(shape);
  const auto after = backend.pointwise(given.outputs, activation);
  before->load(draw(1, {shape.input[0]}, type), draw(2, {shape.input[0]}, type));
  after->load(draw(5, {given.outputs}, type), draw(6, {given.outputs}, type));
  at::Tensor local_grad;
  const auto input = before->forward(given.maps(7, shape.input, type), {}, &local_grad);
  const auto grad_output = given.maps(8, shape.output, type);
  // Weights that change where they lie must not be served from the packed copy.
  const auto weight = given.weight(type);
  convolution->load(weight, draw(4, {given.outputs}, type));
  convolution->backward(convolution->forward(input));
  weight[-1][-1][-1][-1] += 3;
  convolution->load(weight, draw(4, {given.outputs}, type));
  return at::cat(
      {convolution->forward(input).flatten(), convolution->backward(grad_output).flatten(),
       convolution->forward_through(*after, input, given.maps(9, shape.output, type), nullptr)
           .flatten(),
       convolution
           ->backward_through(*before, grad_output, local_grad, given.maps(10, shape.input, type))
           .flatten()});
}

}  // namespace

TEST_CASE("the tuned CPU convolutions equal the plain ones on odd sizes", "[instruction-sets]") {
  if (!kernels::tuned_cpu_layers()) SKIP("this build has no oneDNN");
  auto cases = kWinogradCases;
  cases.insert(cases.end(), kDirectCases.begin(), kDirectCases.end());
  for (const Case& given : cases) {
    for (const auto activation :
         {Activation::none, Activation::relu, Activation::silu, Activation::gelu}) {
      if (given.batch > 100 && activation != Activation::relu) continue;
      const auto expected =
          layer_results(given, activation, *kernels::portable_layers(at::kDouble), at::kDouble);
      kernels::cpu::with_each_instruction_set([&](const char* name) {
        CAPTURE(name, given.batch, given.outputs, activation);
        const auto error = [&](at::ScalarType products) {
          return relative_error(
              layer_results(given, activation, *kernels::tuned_cpu_layers(products), at::kFloat),
              expected);
        };
        CHECK(error(at::kFloat) < 1e-5);
        CHECK(error(at::kBFloat16) < 3e-2);
      });
    }
  }
}

TEST_CASE("Winograd's weight gradient equals autograd's", "[instruction-sets]") {
  if (!kernels::tuned_cpu_layers()) SKIP("this build has no oneDNN");
  for (const Case& given : kWinogradCases) {
    const auto shape = given.shape();
    const auto weight = given.weight(at::kDouble).requires_grad_();
    const auto output = at::conv2d(given.maps(1, shape.input, at::kDouble), weight, {}, 1, 1);
    const auto expected =
        torch::autograd::grad({output}, {weight}, {given.maps(2, shape.output, at::kDouble)})[0];
    kernels::cpu::with_each_instruction_set([&](const char* name) {
      CAPTURE(name, given.batch);
      const auto layers = kernels::tuned_cpu_layers();
      CHECK(relative_error(layers->convolution(shape)->weight_gradient(
                               given.maps(1, shape.input, at::kFloat),
                               given.maps(2, shape.output, at::kFloat)),
                           expected) < 2e-5);
    });
  }
}

TEST_CASE("the tuned attention and gates equal ATen's", "[instruction-sets]") {
  const auto tuned = kernels::tuned_cpu_layers();
  if (!tuned) SKIP("needs oneDNN");
  const auto [queries, keys, width] =
      GENERATE(table<int64_t, int64_t, int64_t>({{1, 1, 1}, {7, 37, 8}, {50, 16, 35}}));
  std::vector<at::Tensor> inputs;
  for (const int64_t tokens : {queries, keys, keys})
    inputs.push_back((8 * draw(inputs.size(), {2, 3, tokens, width}, at::kFloat)).requires_grad_());
  const auto results = [&](const at::Tensor& output) {
    auto all = torch::autograd::grad({output}, inputs, {draw(4, output.sizes(), at::kFloat)});
    all.push_back(output.detach());
    for (auto& each : all) each = each.flatten();
    return at::cat(all);
  };
  CHECK(results(tuned->attention(inputs[0], inputs[1], inputs[2], 0.7))
            .allclose(results(at::scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], {},
                                                               0, false, 0.7)),
                      1e-4, 2e-4));
  CHECK(tuned->attention(inputs[0] * NAN, inputs[1], inputs[2], 1).isnan().all().item<bool>());

  const auto maps = draw(5, {3, keys, queries, width}, at::kFloat);
  const auto factors = draw(6, {3, keys, 1, 1}, at::kFloat);
  CHECK(tuned->gated(maps, factors, {}).equal(maps * factors));
  CHECK(relative_error(tuned->gated(maps, factors, maps.cos()), maps * factors + maps.cos()) <
        1e-6);
  CHECK(
      tuned->sum_of_products(maps, maps + 1).allclose((maps * (maps + 1)).sum({2, 3}, true), 1e-5));
}

TEST_CASE("the tuned LayerNorm equals ATen's, also far from zero", "[instruction-sets]") {
  if (!kernels::tuned_cpu_layers()) SKIP("this build has no oneDNN");
  const int64_t channels = GENERATE(7, 16, 48);
  const auto results = [&](kernels::LayerBackend& backend, at::ScalarType type) {
    const auto maps = [&](uint64_t seed) { return draw(seed, {3, channels, 5, 2}, type); };
    std::vector<at::Tensor> kept;
    const auto output = backend.layer_norm(maps(1) + 30, 0.01, kept);
    return at::cat({output, backend.layer_norm_backward(maps(2), kept, {}),
                    backend.layer_norm_backward(maps(2), kept, maps(3))});
  };
  const auto expected = results(*kernels::portable_layers(at::kDouble), at::kDouble);
  kernels::cpu::with_each_instruction_set([&](const char* name) {
    CAPTURE(name, channels);
    CHECK(relative_error(results(*kernels::tuned_cpu_layers(), at::kFloat), expected) < 2e-5);
  });
}

TEST_CASE("those cases pass under each older instruction set of oneDNN too") {
  if (!kernels::tuned_cpu_layers()) SKIP("this build has no oneDNN");
  const auto outcome =
      run({program("tests"), "[instruction-sets]"}, source(),
          {{"ONEDNN_MAX_CPU_ISA", GENERATE("AVX2", "AVX512_CORE", "AVX512_CORE_BF16")}});
  INFO(outcome.out);
  CHECK(outcome.exit_code == 0);
}

TEST_CASE("a training pass on Temper's convolutions has the plain module's gradients") {
  const bool penalised = GENERATE(false, true);
  const auto gradients_by = [&](bool tuned) {
    const auto module = keyed_model({"dm-wrn-10-2", 5, 3, 13, 10});
    const auto model = tuned ? nn::Classifier(module).for_training() : nn::Classifier(module);
    const auto images = uniform(1, {33, 3, 13, 10}).requires_grad_();
    auto loss = nn::kl_divergence(model(images), model(images.flip(3))).mean();
    if (penalised) loss = torch::autograd::grad({loss}, {images}, {}, true, true)[0].square().sum();
    loss.backward();
    return gradients(*module).masked_fill(gradients(*module) == -7, 0);
  };
  const double error = relative_error(gradients_by(true), gradients_by(false));
  CHECK(error < 2e-4);
  if (device().is_cpu()) CHECK((error > 0) == (kernels::tuned_cpu_layers() != nullptr));
}

TEST_CASE("activations that a training pass computes again give the plain module's gradients") {
  if (!kernels::tuned_cpu_layers()) SKIP("this build has no oneDNN");
  const bool penalised = GENERATE(false, true);
  const auto layout = GENERATE(at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast);
  const std::string way = GENERATE("plain", "in place", "changed before", "changed after",
                                   "pruned unseen", "replaced unseen");
  CAPTURE(penalised, layout, way);
  const auto gradients_by = [&](bool tuned) {
    const auto leaf = [](uint64_t seed, at::IntArrayRef sizes) {
      return (uniform(seed, sizes).cpu() - 0.4).requires_grad_();
    };
    const std::vector leaves{leaf(1, {16, 32, 32, 32}), leaf(2, {32}), leaf(3, {32}),
                             leaf(4, {32, 32, 3, 3})};
    const nn::Classifier model([&](const at::Tensor& images) {
      auto x = at::batch_norm(images.contiguous(layout), leaves[1], leaves[2], {}, {}, true, 0,
                              1e-5, false);
      if (way == "changed before") x += 0.3;
      x = way == "in place" ? x.relu_() : x.relu();
      const bool is_recomputed = x.grad_fn()->name().find("Recomputed") != std::string::npos;
      CHECK(is_recomputed == (tuned && way != "changed before"));
      // Plain autograd needs the ReLU's own output.
      if (way == "changed after") x = tuned ? x.mul_(2) : x * 2;
      if (way == "pruned unseen") x.data().slice(1, 8).zero_();
      if (way == "replaced unseen") x.set_data(x.mul(4).round().detach());
      return at::conv2d(x, leaves[3], {}, 1, 1).sin().mean({2, 3});
    });
    auto loss = (tuned ? model.for_training() : model)(leaves[0]).square().sum();
    if (penalised)
      loss = torch::autograd::grad({loss}, {leaves[3]}, {}, true, true)[0].square().sum();
    return torch::autograd::grad({loss}, leaves);
  };
  const auto [found, expected] = std::pair(gradients_by(true), gradients_by(false));
  for (size_t i = 0; i < found.size(); ++i) CHECK(relative_error(found[i], expected[i]) < 2e-3);
}

}  // namespace temper::test
