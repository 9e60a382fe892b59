#include <temper/attacks/carlini_wagner.h>
#include <temper/attacks/ddn.h>
#include <temper/attacks/fmn.h>
#include <temper/attacks/rays.h>
#include <temper/tests/support/linear_case.h>

namespace temper::test {

TEST_CASE("each minimum-norm attack comes within 2% of the closed form, and never below it") {
  const auto [name, norm] = GENERATE(table<std::string, std::string>({{"fmn", "linf"},
                                                                      {"fmn", "l2"},
                                                                      {"fmn", "l1"},
                                                                      {"fmn", "l0"},
                                                                      {"ddn", "l2"},
                                                                      {"sigma-zero", "l0"},
                                                                      {"cw", "l2"},
                                                                      {"rays", "linf"}}));
  CAPTURE(name, norm);
  const LinearCase known;
  const auto blueprint = attacks::attacks().find(name);
  if (name == "cw" || name == "rays") blueprint.fields.set("steps", int64_t{1500});
  const auto result = blueprint.build(Threat::unbounded(norm))->run(known.model, known.batch);
  const auto least = known.least_distance(norm);
  CAPTURE(values(result.distance), values(least));
  CHECK(result.success.all().item<bool>());
  CHECK((result.distance >= least * (1 - 1e-12)).all().item<bool>());
  CHECK((result.distance <= (norm == "l0" ? least + 1 : 1.02 * least)).all().item<bool>());
}

TEST_CASE("a minimum-norm attack finds the same in bursts, and whatever else is in the batch",
          "[gpu]") {
  const auto [name, norm] = GENERATE(table<std::string, std::string>({{"fmn", "l1"},
                                                                      {"fmn", "l0"},
                                                                      {"ddn", "l2"},
                                                                      {"sigma-zero", "l0"},
                                                                      {"cw", "l2"},
                                                                      {"rays", "linf"}}));
  CAPTURE(name, norm);
  // RayS's few directions change no class of the small network.
  const auto model = name == "rays" ? LinearCase().model : nn::Classifier(tiny_model(at::kDouble));
  const auto batch =
      name == "rays" ? LinearCase().batch : as_predicted(model, tiny_batch(3, at::kDouble));
  const auto blueprint = attacks::attacks().find(name);
  blueprint.fields.set("steps", int64_t{name == "cw" ? 11 : name == "rays" ? 211 : 31});
  blueprint.fields.set("rounds", int64_t{3});
  blueprint.fields.set("c", 100.0);
  blueprint.fields.set("step_size", name == "cw" ? 0.3 : 1.0);
  const auto attack = blueprint.build(Threat::unbounded(norm));
  const auto all = attack->run(model, batch);
  CHECK(all.success.any().item<bool>());
  const auto rows = at::tensor({2, 0}, at::kLong).to(device());
  CHECK(largest_difference(attack->run(model, batch.select(rows)).adversarial,
                           all.adversarial.index({rows})) < 1e-6);
}

TEST_CASE("a sample that is wrong already leaves at distance 0, and one out of reach fails") {
  auto batch = lin_batch(2);
  batch.labels[0].zero_();
  const auto result = attacks::Fmn(Threat::unbounded("l2"), {.steps = 100}).run(lin_model(), batch);
  CHECK(values(result.distance) == std::vector{0.0, result.distance[1].item<double>()});
  CHECK(result.distance[1].item<double>() == Approx(0.0707).epsilon(0.01));
  CHECK(values(result.steps) == std::vector<double>{0, 100});
  const auto certain =
      linear_model(at::tensor({0.0, 0.0, 1.0, -1.0}).view({2, 2}), at::tensor({0.0, 1.5}));
  CHECK(!attacks::Fmn(Threat::unbounded("l2"), {.steps = 20})
             .run(certain, lin_batch())
             .success.item<bool>());
}

TEST_CASE("an example on the very boundary is moved until the plain module confirms it") {
  const auto batch = lin_batch();
  const attacks::AttackedModel model(lin_model(), batch.images, {});
  auto found = attacks::NearestExample::none(batch.images);
  found.nearest = batch.images + at::tensor({-0.04999F, 0.04999F}).to(device());
  found.nearest_distance = at::ones_like(found.nearest_distance);
  const auto threat = Threat::unbounded("linf");
  CHECK(!attacks::confirm(lin_model(), threat, batch, found.nearest).item<bool>());
  const auto moved = found.confirmed(batch, threat, model, /*may_move=*/true);
  CHECK(attacks::confirm(lin_model(), threat, batch, moved).item<bool>());
  CHECK(threat.distance(batch.images, moved).item<double>() < 0.0501);
}

TEST_CASE("DDN keeps to pixel levels, and Carlini-Wagner to its lead and its early ends") {
  const LinearCase known;
  const auto rounded = attacks::Ddn(Threat::unbounded("l2"), {.steps = 100, .levels = 256})
                           .run(known.model, known.batch);
  CHECK(rounded.success.all().item<bool>());
  CHECK(largest_difference((rounded.adversarial * 255).round(), rounded.adversarial * 255) < 1e-9);
  const auto sure = attacks::CarliniWagner(Threat::unbounded("l2"),
                                           {.steps = 1000, .rounds = 2, .c = 5, .kappa = 0.5})
                        .run(known.model, known.batch);
  const auto lead = attacks::Margin{}(known.model(sure.adversarial), known.batch, {});
  CHECK(lead.min().item<double>() >= 0.5);
  CHECK(sure.steps.min().item<int64_t>() < 2000);
}

}  // namespace temper::test
