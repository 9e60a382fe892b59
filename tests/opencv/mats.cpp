#include <temper/attacks/opencv.h>
#include <temper/attacks/pgd.h>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace temper::test {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

/// Class 1 leads by red less 100/255 plus `lead`.
nn::Classifier likes_red(double lead) {
  return [lead](const at::Tensor& rgb) {
    const auto red = rgb.select(1, 0).mean({1, 2}) - 100 / 255.0 + lead;
    return at::stack({0 * red, red}, 1);
  };
}

}  // namespace

TEST_CASE("a cv::Mat is attacked as RGB, and comes back in its own type within the budget") {
  cv::Mat whole(6, 6, CV_8UC4, cv::Scalar(10, 20, 100, 77));
  const cv::Mat part = whole(cv::Rect(1, 1, 3, 2));
  const attacks::Pgd pgd(Threat::linf(0.031), {.start = attacks::Start::clean});
  const auto result = attacks::run(pgd, likes_red(6.5 / 255), part, 1);
  CHECK(result.success.item<bool>());
  CHECK(result.images[0].at<cv::Vec4b>(1, 2) == cv::Vec4b(10, 20, 93, 77));
  CHECK(part.at<cv::Vec4b>(1, 2)[2] == 100);

  // 0.031 is 7.9 levels: floats break this one, and bytes cannot.
  CHECK_FALSE(attacks::run(pgd, likes_red(7.5 / 255), part, 1).success.item<bool>());
  part.convertTo(whole, CV_32F, 1 / 255.0);
  CHECK(attacks::run(pgd, likes_red(7.5 / 255), whole, 1).success.item<bool>());
}

TEST_CASE("8-bit results stay within each sample's L2 radius") {
  std::vector images{cv::Mat(8, 8, CV_8UC3), cv::Mat(8, 8, CV_8UC3)};
  for (auto& image : images) cv::RNG(1).fill(image, cv::RNG::UNIFORM, 0, 256);
  const auto slopes = at::linspace(-1, 1, 384).view({192, 2}) * at::tensor({0.01F, -0.01F});
  const nn::Classifier sloping = [&](const at::Tensor& rgb) { return rgb.flatten(1).mm(slopes); };
  const auto result =
      attacks::run(attacks::Pgd(Threat::l2(0.5)), sloping, images,
                   {.labels = at::zeros({2}, at::kLong), .radii = at::tensor({0.5, 0.1})});
  CHECK(cv::norm(images[0], result.images[0]) / 255 == Approx(0.48).margin(0.02));
  CHECK(cv::norm(images[1], result.images[1]) / 255 == Approx(0.085).margin(0.015));
}

TEST_CASE("an empty or 16-bit cv::Mat is refused") {
  CHECK_THROWS_WITH(attacks::to_tensor({}), ContainsSubstring("cv::imread"));
  CHECK_THROWS_WITH(attacks::to_tensor(cv::Mat(2, 2, CV_16UC3)), ContainsSubstring("CV_16UC3"));
}

}  // namespace temper::test
