#include <temper/kernels/augment.h>
#include <temper/kernels/noise.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {
namespace {

using kernels::Distribution;
using kernels::RngKey;

at::Tensor draw(Distribution distribution, RngKey rng, const at::Tensor& samples, int64_t width) {
  return keyed_noise(distribution, rng, samples, {samples.size(0), width},
                     at::TensorOptions(device()).dtype(at::kDouble));
}

}  // namespace

TEST_CASE("uniform noise is Philox's published sequence") {
  // Random123's known answer for a key and counter of zero.
  CHECK(values(draw(Distribution::uniform, RngKey(0), at::arange(1), 4) * 0x1p24) ==
        std::vector<double>{0x6627e8, 0xe169c5, 0xbc57ac, 0x9b00db});
}

TEST_CASE("a sample's noise depends on its index and stream, and not on its batch") {
  const auto distribution = GENERATE(Distribution::uniform, Distribution::normal);
  const auto all = draw(distribution, RngKey(3), at::arange(9), 7);
  const auto some = at::tensor({8, 2}, at::kLong);
  CHECK(draw(distribution, RngKey(3), some, 7).equal(all.index({some})));
  CHECK_FALSE(draw(distribution, RngKey(3) / 1, at::arange(9), 7).eq(all).any().item<bool>());
}

TEST_CASE("a GPU's threads draw the CPU's noise, in every type", "[kernels][gpu]") {
  const auto distribution = GENERATE(Distribution::uniform, Distribution::normal);
  const auto type = GENERATE(at::kFloat, at::kDouble, at::kHalf, at::kBFloat16);
  const int64_t width = GENERATE(3, 2051);
  const auto samples = at::tensor({5, 0, 9}, at::kLong);
  const auto expected = keyed_noise(distribution, RngKey(2), samples, {3, width}, at::kDouble);
  const auto noise = keyed_noise(distribution, RngKey(2), samples, {3, width},
                                 at::TensorOptions(device()).dtype(type));
  CHECK(relative_error(noise, expected) < rounding(type) + (type == at::kDouble ? 0 : 1e-6));
}

TEST_CASE("normal noise has the moments of a normal distribution") {
  const auto noise = draw(Distribution::normal, RngKey(1), at::arange(400), 501);
  CHECK(noise.mean().item<double>() == Approx(0).margin(0.01));
  CHECK(noise.var().item<double>() == Approx(1).margin(0.02));
  CHECK(noise.pow(4).mean().item<double>() == Approx(3).margin(0.1));
}

TEST_CASE("every augmented image is a crop of the padded one or of its mirror, and all occur",
          "[kernels][gpu]") {
  const bool reflect = GENERATE(false, true);
  const auto image = (uniform(1, {1, 2, 4, 5}) * 255).to(at::kByte);
  const auto augmented = kernels::crop_and_flip(image.repeat({300, 1, 1, 1}), at::arange(300),
                                                {1, reflect, true}, RngKey(0));
  const auto padded =
      at::pad(image.cpu() / 255, {1, 1, 1, 1}, reflect ? "reflect" : "constant").to(device());
  int64_t explained = 0;
  for (int64_t move = 0; move < 18; ++move) {
    const auto crop = padded.narrow(2, move % 3, 4).narrow(3, move / 3 % 3, 5);
    const auto equal = augmented == (move < 9 ? crop : crop.flip(3));
    const auto count = equal.flatten(1).all(1).sum().item<int64_t>();
    CHECK(count > 5);
    explained += count;
  }
  CHECK(explained == 300);
}

TEST_CASE("a CPU crops and flips as a GPU's kernel does", "[kernels][.gpu]") {
  const kernels::CropAndFlip rule{3, GENERATE(false, true), true};
  const auto pixels = (at::arange(2800) * 37 % 251).to(at::kByte).view({40, 2, 5, 7});
  const auto on_cpu = kernels::crop_and_flip(pixels, at::arange(40), rule, kernels::RngKey(2));
  const Notices notices;
  CHECK(kernels::crop_and_flip(pixels.to(device()), at::arange(40), rule, kernels::RngKey(2))
            .cpu()
            .equal(on_cpu));
  CHECK(notices.text().empty());
}

}  // namespace temper::test
