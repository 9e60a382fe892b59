#include <temper/attacks/pgd.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

using attacks::Pgd;

TEST_CASE("normalised input is refused with its range, and a rounding below zero is not") {
  const Pgd attack(Threat::linf(0.03));
  auto batch = lin_batch();
  batch.images.flatten()[0] = -1.9;
  CHECK_THAT(refusal([&] { attack(lin_model(), batch); }),
             has("from -1.9 to 0.5") && has("normalisation belongs in the model"));
  batch.images.flatten()[0] = NAN;
  CHECK_THAT(refusal([&] { attack(lin_model(), batch); }), has("NaN"));
  batch.images.flatten()[0] = -3e-8;
  CHECK(attack.run(lin_model(), batch).success.item<bool>());
}

TEST_CASE("eps 0 returns the input bit for bit") {
  const auto batch = tiny_batch(3);
  CHECK(Pgd(Threat::named(GENERATE(as<std::string>{}, "linf", "l2"), 0))(tiny_model(), batch)
            .equal(batch.images));
}

TEST_CASE("a random start and a step as large as eps stay in the ball and the box") {
  const Threat threat = GENERATE(Threat::linf(0.2), Threat::l2(1.5));
  const auto batch = tiny_batch(16);
  const auto points = Pgd(threat, {.steps = 3, .step_size = threat.eps()})(tiny_model(), batch);
  const auto lengths =
      (points - batch.images).flatten(1).norm(threat.norm_name() == "l2" ? 2 : HUGE_VAL, {1});
  CHECK(lengths.max().item<double>() <= threat.eps() + 1e-6);
  CHECK(lengths.min().item<double>() > 0.8 * threat.eps());
  CHECK(points.clamp(0, 1).equal(points));
}

TEST_CASE("four identical images get four different L2 starts, each within the radius") {
  const auto clean = at::full({4, 3, 5, 5}, 0.5, device());
  const auto starts = Threat::l2(0.5).random_point(clean, kernels::RngKey(1), at::arange(4));
  CHECK(at::pdist(starts.flatten(1)).min().item<double>() > 0.01);
  CHECK((starts - clean).flatten(1).norm(2, {1}).max().item<double>() <= 0.5);
}

TEST_CASE("a radius or a step in pixel levels gets the fraction offered") {
  CHECK_THAT(refusal([] { Threat::linf(8); }), has("\"8/255\""));
  CHECK_THAT(refusal([] { Pgd(Threat::l2(128))(tiny_model(), tiny_batch(1)); }),
             has("\"128/255\""));
  CHECK_THAT(refusal([] { Pgd(Threat::linf(0.03), {.step_size = 2}); }), has("\"2/255\""));
  CHECK_THAT(refusal([] { Threat::l2(-1); }), has("at least 0"));
}

TEST_CASE("saved bytes stay within the budget") {
  const auto clean = at::full({1, 2}, 100 / 255.0);
  const auto moved = clean + at::tensor({-0.031F, 0.031F});
  CHECK(values(Threat::linf(0.031).to_bytes(clean, moved)) == std::vector<double>{93, 107});
  // Rounding both would give a length of 8√2 levels, which is 0.0444.
  CHECK(values(Threat::l2(0.044).to_bytes(clean, moved)) == std::vector<double>{93, 107});
}

TEST_CASE("a point outside the ball or the box is no break") {
  const auto candidates =
      at::tensor({0.44F, 0.56F, 0.43F, 0.56F, 0.46F, 0.54F}).view({3, 1, 1, 2}).to(device());
  CHECK(values(attacks::confirm(lin_model(), Threat::linf(0.06), lin_batch(3), candidates)) ==
        std::vector<double>{1, 0, 0});
  CHECK_FALSE(Threat::linf(0.06).allows(at::ones({1, 1}), at::full({1, 1}, 1.01)).item<bool>());
}

}  // namespace temper::test
