#include <temper/kernels/cpu/instruction_sets.h>
#include <temper/kernels/layers.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

using kernels::Activation;

TEST_CASE("the tuned CPU convolution equals the plain one on odd sizes and every instruction set") {
  const auto layers = kernels::tuned_cpu_layers();
  if (!layers) SKIP("this build has no oneDNN");
  // Tiles of 4 and of 2, chunks of each thread's own and shared ones, and too few tiles.
  const auto [batch, height, width] =
      GENERATE(std::array<int64_t, 3>{7, 23, 18}, std::array<int64_t, 3>{3, 7, 9},
               std::array<int64_t, 3>{19, 3, 5}, std::array<int64_t, 3>{1, 2, 2});
  const auto activation = GENERATE(Activation::none, Activation::relu, Activation::silu);
  const kernels::ConvolutionShape shape{.input = {16, height, width},
                                        .output = {48, height, width},
                                        .kernel = {3, 3},
                                        .pad_before = {1, 1},
                                        .pad_after = {1, 1}};
  const auto results = [&, count = batch](kernels::LayerBackend& backend, at::ScalarType type) {
    const auto draw = [&](uint64_t seed, at::IntArrayRef sizes) {
      return (uniform(seed, sizes) - 0.5).to(at::kCPU, type);
    };
    const auto maps = [&](uint64_t seed, const kernels::Extent& extent) {
      return draw(seed, {count, extent[0], extent[1], extent[2]})
          .contiguous(at::MemoryFormat::ChannelsLast);
    };
    const auto before = backend.pointwise(16, activation);
    const auto convolution = backend.convolution(shape);
    const auto after = backend.pointwise(48, activation);
    before->load(draw(1, {16}), draw(2, {16}));
    convolution->load(draw(3, {48, 16, 3, 3}), draw(4, {48}));
    after->load(draw(5, {48}), draw(6, {48}));
    at::Tensor slope;
    const auto input = before->forward(maps(7, shape.input), {}, &slope);
    const auto pull = maps(8, shape.output);
    return at::cat({convolution->forward(input), convolution->backward(pull),
                    convolution->forward_through(*after, input, maps(9, shape.output), nullptr),
                    convolution->backward_through(*before, pull, slope, maps(10, shape.input))},
                   1);
  };
  const auto expected = results(*kernels::portable_layers(at::kDouble), at::kDouble);
  kernels::cpu::with_each_instruction_set([&](const char* name) {
    CAPTURE(name);
    CHECK(relative_error(results(*layers, at::kFloat), expected) < 1e-5);
  });
}

}  // namespace temper::test
