// What a pipeline asks of the attacks: radii, masks, steps, progress, and models without gradients.
#include <temper/attacks/autoattack.h>
#include <temper/attacks/inspection.h>
#include <temper/attacks/pgd.h>
#include <temper/attacks/square.h>
#include <temper/tests/support/attacks.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <torch/csrc/jit/serialization/import.h>

#include <future>

namespace temper::test {
namespace {

std::shared_ptr<attacks::Attack> any_attack(const Threat& threat, int64_t steps) {
  const std::string name = GENERATE_COPY(from_range(attacks_in(lower_case(threat.ball().name()))));
  UNSCOPED_INFO(name);
  const auto blueprint = attacks::attacks().find(name);
  blueprint.fields.set("steps", name == "square" || name == "rays" || name == "cw" || name == "ddn"
                                    ? 20 * steps
                                    : steps);
  return blueprint.build(threat);
}

torch::jit::Module scripted() {
  auto module = torch::jit::load(source("tests/fixtures/checkpoints/scripted.pt"), device());
  module.eval();
  return module;
}

}  // namespace

TEST_CASE("each sample is attacked within its own radius") {
  const Notices quiet;
  const std::string norm = GENERATE("linf", "l2");
  const double breaks_at = norm == "linf" ? 0.05 : 0.1 / std::sqrt(2);
  auto batch = lin_batch(4);
  batch.radii = breaks_at * at::tensor({0.0F, 0.98F, 1.5F, 2.0F});
  const auto result = any_attack(Threat::named(norm, 2 * breaks_at), 20)->run(lin_model(), batch);
  CHECK(values(result.success) == std::vector<double>{0, 0, 1, 1});
  CHECK((result.distance.cpu() <= batch.radii + 1e-6).all().item<bool>());
  CHECK(result.adversarial[0].equal(batch.images[0]));
}

TEST_CASE("a sample's own radius gives what a threat of that radius gives", "[gpu]") {
  const std::string norm = GENERATE("linf", "l2");
  const std::string name = GENERATE("pgd", "apgd-ce", "square");
  CAPTURE(name, norm);
  const auto model = tiny_model(at::kDouble);
  auto batch = as_predicted(model, tiny_batch(2, at::kDouble));
  const auto attacked = [&](double eps) {
    return (*attacks::attacks().find(name, {{"steps", "8"}}).build(Threat::named(norm, eps)))(
        model, batch);
  };
  const auto expected = attacked(0.02);
  batch.radii = at::full({2}, 0.02, at::kDouble);
  CHECK(largest_difference(attacked(0.3), expected) < 1e-12);
  CHECK(largest_difference(attacked(0.01), expected) < 1e-12);
  batch.radii[0].fill_(-1);
  CHECK_THAT(refusal([&] { attacked(0.3); }), has("at least 0"));
}

TEST_CASE("pixels outside the mask keep their bits, and the others get the whole budget") {
  const Notices quiet;
  // With one pixel to move, LIN breaks at 0.1 in either norm.
  const double eps = GENERATE(0.098, 0.102);
  auto batch = lin_batch(3);
  batch.mask = at::tensor({0, 1}, at::kLong);
  const auto result = any_attack(Threat::named(GENERATE(as<std::string>{}, "linf", "l2"), eps), 20)
                          ->run(lin_model(), batch);
  CHECK(result.success.eq(eps > 0.1).all().item<bool>());
  CHECK(result.adversarial.select(3, 0).equal(batch.images.select(3, 0)));
}

TEST_CASE("a mask that is doubtful, misshapen or fractional is refused") {
  auto batch = tiny_batch(3);
  const auto with_mask = [&](const at::Tensor& mask) {
    batch.mask = mask;
    return refusal([&] { attacks::Pgd(Threat::linf(0.1))(tiny_model(), batch); });
  };
  CHECK_THAT(with_mask(at::ones({3, 8, 8})), has("N×1×H×W"));
  CHECK_THAT(with_mask(at::ones({8, 7})), has("the mask is 8×7"));
  CHECK_THAT(with_mask(at::full({8, 8}, 255)), has("only 0 and 1"));
  CHECK(with_mask(at::ones({3, 1, 8, 8})) == "accepted");
}

TEST_CASE("the result counts each sample's steps") {
  auto batch = lin_batch(3);
  batch.images[1].flatten()[0] = 0.45;
  batch.images[2].flatten()[0] = 0.9;
  const auto steps = [&](const attacks::Attack& attack) {
    return values(attack.run(lin_model(), batch).steps);
  };
  const auto threat = Threat::linf(0.06);
  CHECK(steps(attacks::Pgd(threat, {.steps = 7})) == std::vector<double>{7, 7, 7});
  // Each step takes 0.022 off leads of 0.1, 0.05 and 0.5.
  CHECK(steps(attacks::Pgd(threat, {10, 0.011, attacks::Start::clean, 2, true})) ==
        std::vector<double>{5, 3, 20});
  CHECK(steps(attacks::Square(threat, {.steps = 30, .restarts = 2})).back() == 60);
}

TEST_CASE("progress rises to 1, and cancelling leaves no trace") {
  const auto model = tiny_model();
  const auto batch = as_predicted(model, tiny_batch(3));
  const auto attack = any_attack(Threat::linf(1e-4), 3);
  std::vector<double> seen;
  attack->run(model, batch, attacks::CrossEntropy{}, [&](double done) {
    seen.push_back(done);
    return true;
  });
  CHECK(std::ranges::is_sorted(seen));
  CHECK(seen.front() == 0);
  CHECK(seen.back() == 1);

  const auto before = snapshot(*model);
  size_t calls = 0;
  CHECK_THROWS_AS(
      attack->run(model, batch, attacks::CrossEntropy{}, [&](double) { return ++calls < 2; }),
      attacks::Cancelled);
  CHECK(calls == 2);
  CHECK(snapshot(*model).equal(before));
}

TEST_CASE("a model can be asked whether it takes the fast path, and what stops it") {
  const Notices quiet;
  const auto model = tiny_model();
  const auto images = tiny_batch(2).images;
  CHECK(attacks::inspect(model, images).fast());
  const auto slow =
      attacks::inspect([&](const at::Tensor& x) { return x.tanh().flatten(1); }, images);
  CHECK_THAT(slow.obstacle, has("aten::tanh"));
  CHECK(slow.backend == "plain autograd");
  CHECK(slow.no_gradient.empty());
}

TEST_CASE("TorchScript that its owner has run takes the fast path, with its present weights") {
  auto module = scripted();
  const nn::Classifier model(module);
  const auto images = uniform(1, {2, 3, 6, 6});
  for (int warm = 0; warm < 4; ++warm) module.forward({images});
  CHECK(attacks::inspect(model, images).obstacle.empty());

  const auto batch = as_predicted(model, {images, {}, {}, nn::DrawKey{0, 0, at::arange(2)}});
  const auto attacked = [&](bool fast) {
    return attacks::Pgd(Threat::l2(0.5), {.steps = 2, .fast_path = fast})(model, batch);
  };
  const auto before = attacked(true);
  for (const auto& weight : module.parameters()) weight.set_data(weight.detach().flip(0));
  auto in_thread = std::async(std::launch::async, attacked, true);
  CHECK(largest_difference(attacked(true), attacked(false)) < 1e-4);
  CHECK(largest_difference(in_thread.get(), before) > 1e-2);
}

TEST_CASE("a model without a gradient is told apart, and falls to Square and to transfer") {
  const Notices quiet;
  const auto made_for_inference = [] {
    const c10::InferenceMode inference;
    return linear_model(at::tensor({0.F, 0.F, 1.F, -1.F}).view({2, 2}), at::tensor({0.F, 0.1F}));
  };
  const auto in_another_runtime = [](const at::Tensor& x) {
    const auto copy = values<float>(x.data());
    return lin_model()(at::tensor(copy).view(x.sizes()).to(x.device()));
  };
  const auto without_grad = [](const at::Tensor& x) {
    const at::NoGradGuard no_grad;
    return lin_model()(x);
  };
  const std::map<std::string, nn::Classifier> models{{"InferenceMode", made_for_inference()},
                                                     {"another runtime", in_another_runtime},
                                                     {"grad off", without_grad}};
  const std::string cause = GENERATE("InferenceMode", "another runtime", "grad off");
  const auto& model = models.at(cause);
  const auto threat = Threat::linf(0.06);
  CHECK_THAT(attacks::inspect(model, lin_batch().images).no_gradient, has(cause));
  CHECK_THROWS_AS(attacks::AutoAttack(threat)(model, lin_batch()), attacks::NoGradient);
  for (const auto& result : {attacks::Square(threat).run(model, lin_batch()),
                             attacks::Pgd(threat).transfer(lin_model(), model, lin_batch())}) {
    CHECK(result.success.item<bool>());
    CHECK_THAT(result.upper_bound, has("upper bound"));
  }
  CHECK(attacks::Pgd(threat).run(lin_model(), lin_batch()).upper_bound.empty());
}

TEST_CASE("TorchScript that was optimised for inference is named as such") {
  if (!device().is_cpu()) SKIP("on a GPU that optimisation depends on cuDNN's version");
  const Notices quiet;
  auto module = scripted();
  const nn::Classifier model(torch::jit::optimize_for_inference(module));
  const auto batch = as_predicted(model, {uniform(1, {2, 3, 6, 6})});
  CHECK_THAT(refusal([&] { attacks::Pgd(Threat::linf(0.1))(model, batch); }),
             has("optimised for inference"));
  CHECK(attacks::Square(Threat::linf(0.1), {.steps = 5})
            .run(model, batch)
            .distance.min()
            .item<double>() > 0.09);
}

}  // namespace temper::test
