#include <temper/attacks/fgsm.h>
#include <temper/attacks/pgd.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

using attacks::Fgsm;
using attacks::Pgd;

TEST_CASE("a linear model breaks just beyond its closed-form radius, and not before") {
  const std::string norm = GENERATE("linf", "l2");
  const double radius = norm == "linf" ? 0.05 : 0.1 / std::sqrt(2);
  for (const double share : {0.99, 1.01}) {
    const auto threat = Threat::named(norm, share * radius);
    const auto breaks = [&](const attacks::Attack& attack, const attacks::Objective& objective) {
      return attack.run(lin_model(), lin_batch(), objective).success.item<bool>();
    };
    CHECK(breaks(Fgsm(threat), attacks::CrossEntropy{}) == (share > 1));
    CHECK(breaks(Pgd(threat, {.steps = 20}), attacks::CrossEntropy{}) == (share > 1));
    CHECK(breaks(Pgd(threat, {.steps = 20}), attacks::Margin{}) == (share > 1));
  }
}

TEST_CASE("a sample that any restart breaks stays broken") {
  // Each run slides to the end of the ball that it starts nearest, and only one end is wrong.
  const nn::Classifier model([](const at::Tensor& images) {
    const auto offset = images.flatten(1).slice(1, 0, 1) - 0.5;
    return at::cat({at::where(offset > 0, 2 * offset, -0.5 * offset), 0 * offset + 0.1}, 1);
  });
  const auto broken = [&](int64_t restarts) {
    const Pgd attack(Threat::linf(0.1), {.restarts = restarts, .fast_path = false});
    return attack.run(model, lin_batch(100)).success.sum().item<int64_t>();
  };
  CHECK(broken(1) == Approx(50).margin(15));
  CHECK(broken(20) == 100);
}

TEST_CASE("no attack leaves a sample at a success that fp32 does not confirm") {
  // In 16 bits this model seems wrong everywhere. In fp32 only the ball's far corner is.
  const nn::Classifier model([](const at::Tensor& images) {
    const bool exact = nn::current_precision(images.device()) == nn::Precision::fp32;
    const nn::FullPrecision unrounded(images.device());
    return lin_model()(images) + (exact ? 0 : 5) * (at::arange(2, images.options()) == 0);
  });
  const std::string name = GENERATE("pgd", "apgd-ce", "square");
  CAPTURE(name);
  const auto blueprint = attacks::attacks().find(name, {{"steps", "100"}, {"fast_path", "false"}});
  blueprint.fields.set("stop_at_success", true);
  const nn::Autocast mixed(device(), nn::Precision::bf16);
  const nn::Batch batch = lin_batch(20);
  CHECK(blueprint.build(Threat::linf(0.052))
            ->run(model, batch, attacks::Margin{})
            .success.all()
            .item<bool>());
}

TEST_CASE("a targeted attack succeeds only at its target") {
  auto batch = lin_batch();
  batch.labels.fill_(0);
  const auto logits = at::tensor({0.0, 1.0, 0.0}).view({1, 3}).to(device());
  CHECK(attacks::goal_met(logits, batch).item<bool>());
  batch.targets = batch.labels + 2;
  CHECK_FALSE(attacks::goal_met(logits, batch).item<bool>());

  const auto model = linear_model(at::tensor({0.0, 0.0, 2.0, 0.0, 0.0, 1.0}).view({3, 2}),
                                  at::tensor({0.0, -1.01, -0.55}));
  const auto result = Pgd(Threat::linf(0.1)).run(model, batch, attacks::Margin{});
  CHECK(result.success.item<bool>());
  CHECK(values(result.adversarial)[1] == Approx(0.6));
}

TEST_CASE("a zero or NaN gradient gives a finite point in the ball, and is counted") {
  const auto threat = Threat::named(GENERATE(as<std::string>{}, "linf", "l2"), 0.01);
  const double factor = GENERATE(0.0, std::nan(""));
  const nn::Classifier model([&](const at::Tensor& images) {
    const auto logits = lin_model()(images);
    if (logits.requires_grad())
      logits.register_hook([&](const at::Tensor& g) { return g * factor; });
    return logits;
  });
  const auto result = Pgd(threat, {.fast_path = false}).run(model, lin_batch());
  CHECK(result.bad_gradient.item<bool>());
  CHECK(result.distance.item<double>() <= 0.01 + 1e-7);
  CHECK_FALSE(Pgd(threat).run(lin_model(), lin_batch()).bad_gradient.item<bool>());
}

TEST_CASE("NaN logits never score as robust") {
  const auto model = linear_model(at::zeros({2, 2}), at::tensor({0.0, std::nan("")}));
  CHECK(Pgd(Threat::linf(0.01)).run(model, lin_batch()).success.item<bool>());
}

TEST_CASE("a step size is derived if left out, and warned of if it cannot reach the radius") {
  const Notices notices;
  CHECK(Pgd(Threat::linf(0.1), {.steps = 20}).step_size() == Approx(0.0125));
  CHECK(notices.text().empty());
  const Pgd timid(Threat::linf(0.1), {.steps = 5, .step_size = 0.01});
  CHECK_THAT(notices.text(), has("cannot reach"));
}

TEST_CASE("a batch that is empty, all wrong, or broken by the first step works") {
  const Pgd attack(Threat::linf(0.3), {.step_size = 0.6, .restarts = 3, .stop_at_success = true});
  auto batch = lin_batch(3);
  CHECK(attack.run(lin_model(), batch).success.all().item<bool>());
  batch.labels.zero_();
  CHECK(attack.run(lin_model(), batch).success.all().item<bool>());
  CHECK(attack.run(tiny_model(), tiny_batch(0)).success.numel() == 0);
}

TEST_CASE("one grey, oblong image is attacked as on the plain path") {
  const auto model = keyed_model({"resnet-8-4", 3, 1, 5, 11}, at::kDouble);
  const auto batch = as_predicted(model, {uniform(1, {1, 1, 5, 11}, at::kDouble)});
  const auto attacked = [&](bool fast) {
    return Pgd(Threat::l2(1), {.fast_path = fast})(model, batch);
  };
  CHECK(largest_difference(attacked(true), attacked(false)) < 1e-10);
  CHECK(largest_difference(attacked(true), batch.images) > 0.1);
}

TEST_CASE("with a key, a sample's result is the same in any batch") {
  const auto model = tiny_model(at::kDouble);
  const auto batch = as_predicted(model, tiny_batch(7, at::kDouble));
  const Pgd attack(Threat::named(GENERATE(as<std::string>{}, "linf", "l2"), 0.3),
                   {.restarts = 2, .stop_at_success = true});
  const auto rows = at::tensor({5, 1}, at::kLong);
  CHECK(largest_difference(attack(model, batch.select(rows)), attack(model, batch).index({rows})) <
        1e-10);
}

TEST_CASE("without a key each call draws anew, reproducibly from the seed") {
  const auto model = tiny_model();
  const auto batch = tiny_batch(2);
  const auto two_calls = [&](uint64_t seed) {
    const Pgd attack(Threat::linf(0.1), {.steps = 1, .step_size = 0.1, .seed = seed});
    const auto first = attack(model, batch.images, batch.labels);
    return at::stack({first, attack(model, batch.images, batch.labels)});
  };
  const auto calls = two_calls(1);
  CHECK_FALSE(calls[0].equal(calls[1]));
  CHECK(calls.equal(two_calls(1)));
  CHECK_FALSE(calls.equal(two_calls(2)));
}

TEST_CASE("whatever an attack's search returns is projected") {
  struct Reckless : attacks::Attack {
    explicit Reckless(const Threat& threat) : Attack(threat, {}, 0) {}
    kernels::StepResult search(const attacks::AttackedModel& /*model*/, const nn::Batch& batch,
                               const attacks::Objective& /*objective*/, kernels::RngKey /*rng*/,
                               const at::Tensor& /*samples*/) const override {
      return {batch.images + at::tensor({-5.0F, 5.0F}).to(device()), {}};
    }
  };
  const auto result = Reckless(Threat::linf(0.01)).run(lin_model(), lin_batch());
  CHECK(largest_difference(result.adversarial, lin_batch().images) == Approx(0.01).margin(1e-6));
  CHECK_FALSE(result.success.item<bool>());
}

}  // namespace temper::test
