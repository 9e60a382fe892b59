#include <temper/attacks/apgd.h>
#include <temper/attacks/training_apgd.h>
#include <temper/tests/support/in_process.h>
#include <temper/tests/support/linear_case.h>

namespace temper::test {

TEST_CASE("the projections in L1 and L0 heed the box, and give the nearest point") {
  const auto row = [](const std::vector<double>& each) {
    return at::tensor(each, at::kDouble).to(device()).unsqueeze(0);
  };
  const auto clean = row({0.9, 0.5, 0.5, 0.2});
  const auto far = row({2.0, 0.0, 0.6, 0.5});
  // The first value has a room of 0.1, and the others shrink by 0.2.
  CHECK(largest_difference(Threat::l1(0.5).project(clean, far), row({1, 0.2, 0.5, 0.3})) < 1e-9);
  CHECK(largest_difference(Threat::l1(3).project(clean, far), far.clamp(0, 1)) < 1e-15);
  CHECK(Threat::l0(1).project(clean, far).equal(row({0.9, 0, 0.5, 0.2})));
  CHECK(Threat::l0(2.5).project(clean, far).equal(row({1, 0, 0.5, 0.2})));
  CHECK(Threat::l0(2).project(0 * clean, 0 * clean + 1).equal(row({1, 1, 0, 0})));
  CHECK(Threat::l0(0).project(clean, far).equal(clean));
}

TEST_CASE("attacks in L1 and L0 succeed just beyond the closed-form radius, and never within it",
          "[gpu]") {
  const auto [name, norm, beyond] =
      GENERATE(table<std::string, std::string, double>({{"apgd-ce", "l1", 1.05},
                                                        {"apgd-t", "l1", 1.05},
                                                        {"mm3", "l1", 1.2},
                                                        {"apgd-train", "l1", 1.5},
                                                        {"fab-t", "l1", 1.05},
                                                        {"fab", "l1", 1.05},
                                                        {"pgd", "l1", 2},
                                                        {"square", "l1", 2.5},
                                                        {"pgd", "l0", 2}}));
  CAPTURE(name, norm);
  const Notices quiet;
  LinearCase known;
  const auto least = known.least_distance(norm);
  const auto successes = [&](double factor) {
    known.batch.radii = factor * least;
    const auto blueprint = attacks::attacks().find(name);
    blueprint.fields.set("random_start", true);  // 5% of so few values could not hold the radius
    if (name == "square") blueprint.fields.set("steps", int64_t{1000});
    const auto attack =
        blueprint.build(Threat::named(norm, known.batch.radii.max().item<double>()));
    return attack->run(known.model, known.batch).success.sum().item<int64_t>();
  };
  CHECK(successes(0.999) == 0);
  CHECK(successes(beyond) == 10);
}

TEST_CASE("in L1, APGD begins at three times epsilon, and only its last stage counts") {
  const LinearCase known;
  const auto threat = Threat::l1(0.5);
  attacks::Slots slots{.batch = known.batch, .iteration = at::zeros_like(known.batch.labels)};
  auto state = attacks::ApgdState::starting_at(known.batch.images);
  const attacks::AttackedModel model(known.model, known.batch.images, {});
  std::vector<double> reached;
  for (int i = 0; i < 12; ++i, slots.iteration += 1) {
    state.update_in_l1(model.loss_and_grad(state.point, attacks::Margin{}, known.batch, {}), slots,
                       threat, {3, 3, 4});
    reached.push_back(
        std::round(100 * threat.distance(known.batch.images, state.point).max().item<double>()));
  }
  CHECK(reached == std::vector<double>{150, 150, 150, 100, 100, 100, 100, 50, 50, 50, 50, 50});
}

TEST_CASE("APGD for training returns the highest loss, and takes no gradient at its last point") {
  const auto threat = Threat::named(GENERATE("linf", "l2", "l1"), 0.1);
  const auto model = tiny_model(at::kDouble);
  const auto batch = tiny_batch(6, at::kDouble);
  struct Recording : attacks::Objective {
    at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                          const at::Tensor& clean) const override {
      gradients += logits.requires_grad() ? 1 : 0;
      return losses.emplace_back(attacks::CrossEntropy{}(logits, batch, clean));
    }
    mutable int gradients = 0;
    mutable std::vector<at::Tensor> losses;
  } recording;
  const auto found = attacks::TrainingApgd(threat, {.steps = 6})(model, batch, recording);
  CHECK(recording.gradients == 6);
  REQUIRE(recording.losses.size() == 7);
  const auto loss_at = [&](const at::Tensor& images) {
    return attacks::CrossEntropy{}(attacks::plain_logits(model, images), batch, {});
  };
  CHECK(largest_difference(recording.losses.front(), loss_at(batch.images)) < 1e-9);
  CHECK(largest_difference(at::stack(recording.losses).amax(0), loss_at(found)) < 1e-9);
}

TEST_CASE("a model trains in L1 with APGD, and is validated with another attack than PGD") {
  const auto model = keyed_model({"small-cnn-4", 2, 1, 4, 4});
  const Notices quiet;
  const auto history = trained(
      model, dark_and_light(),
      {"threat.norm=l1", "threat.eps=1", "attack.name=apgd-train", "evaluation.attack=mm3"});
  CHECK(history.last_test.at(0).robust >= 55);
  CHECK(robust_accuracies(model, dark_and_light(), {"l1", {12}, "autoattack"}).at(0) == 0);
}

}  // namespace temper::test
