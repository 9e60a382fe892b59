#include <temper/kernels/step.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

using kernels::Norm;

TEST_CASE("a step follows the gradient, then keeps to the ball and the box") {
  const auto row = [](at::ArrayRef<double> of) {
    return at::tensor(of).view({1, -1}).to(device());
  };
  const auto clean = row({0.5, 0.5, 0.98, 0.5});
  const auto in_linf = kernels::step(row({0.5, 0.58, 0.98, 0.5}), row({-3, 1e-30, 1, 0}), clean,
                                     {Norm::linf, 0.1, 0.05});
  CHECK(largest_difference(in_linf.point, row({0.45, 0.6, 1, 0.5})) < 1e-15);
  const auto in_l2 = kernels::step(clean, row({3, -4, 0, 0}), clean, {Norm::l2, 0.1, 0.5});
  CHECK(largest_difference(in_l2.point, row({0.56, 0.42, 0.98, 0.5})) < 1e-15);
}

TEST_CASE("the fused step equals the plain one for any size, type and alignment",
          "[kernels][gpu]") {
  const kernels::StepRule rule{GENERATE(Norm::linf, Norm::l2), 0.07, 0.03};
  const auto type = GENERATE(at::kFloat, at::kDouble, at::kHalf, at::kBFloat16);
  const int64_t width = GENERATE(1, 37, 4104);
  const int64_t offset = GENERATE(0, 1);
  const auto draw = [&](uint64_t seed) { return uniform(seed, {11, width}, at::kDouble); };
  const auto grads = draw(3) - 0.5;
  grads[1].zero_();
  grads[2][0] = NAN;
  grads[3][0] = HUGE_VAL;
  if (type != at::kHalf) grads[4].mul_(1e-30);
  const auto clean = misaligned(draw(1).to(type), offset);
  const auto point = misaligned((clean + (draw(2) - 0.5) * 0.1).clamp(0, 1).to(type), 0);
  const auto gradient = misaligned(grads.to(type), 3 * offset);

  const Notices notices;
  const auto fused = kernels::step(point, gradient, clean, rule);
  const auto plain = kernels::plain::step(point.to(at::kDouble), gradient.to(at::kDouble),
                                          clean.to(at::kDouble), rule);
  CHECK(largest_difference(fused.point, plain.point) < 2 * rounding(type));
  CHECK(values(fused.bad_gradient) == std::vector<double>{0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0});
  CHECK(fused.bad_gradient.equal(plain.bad_gradient));
  CHECK(notices.text().empty());
}

}  // namespace temper::test
