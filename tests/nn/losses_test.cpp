#include <temper/nn/losses.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("KL runs from the clean prediction, with finite gradients however sharp that is") {
  const auto clean = at::tensor({200.0F, 0.0F}).view({1, 2}).requires_grad_();
  const auto adversarial = at::zeros({1, 2}).requires_grad_();
  const auto drift = nn::kl_divergence(clean, adversarial);
  drift.backward();
  CHECK(drift.item<double>() == Approx(0.6931).margin(1e-4));
  CHECK(values(clean.grad()) == std::vector<double>{0, 0});
  CHECK(values(adversarial.grad()) == std::vector{-0.5, 0.5});

  const auto soft = at::tensor({0.9F, 0.1F}).log().view({1, 2});
  CHECK(nn::kl_divergence(soft, adversarial).item<double>() == Approx(0.3681).margin(1e-4));
}

}  // namespace temper::test
