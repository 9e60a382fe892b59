#include <temper/attacks/apgd.h>
#include <temper/attacks/attacked_model.h>
#include <temper/attacks/pgd.h>
#include <temper/tests/support/attacks.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("every attack counts the images that the model has seen, forward and backward") {
  if (!device().is_cpu()) SKIP("a GPU pads its batches");
  const std::string norm = GENERATE("linf", "l2");
  const auto name = GENERATE_COPY(from_range(attacks_in(norm)));
  CAPTURE(norm, name);
  const auto module = tiny_model();
  module->eval();
  int64_t seen = 0;
  const nn::Classifier counting([&](const at::Tensor& images) {
    seen += images.size(0) * (images.requires_grad() ? 2 : 1);
    return module->forward(images);
  });
  const auto blueprint = attacks::attacks().find(name);
  blueprint.fields.set("steps", int64_t{4});
  blueprint.fields.set("restarts", int64_t{2});
  blueprint.fields.set("random_start", true);
  blueprint.fields.set("fast_path", false);
  const auto batch = as_predicted(module, tiny_batch(6));
  const auto result = blueprint.build(Threat::named(norm))->run(counting, batch);
  CHECK(result.passes.sum().item<double>() == Approx(static_cast<double>(seen)));
}

TEST_CASE("passes are counted in replayed graphs too, and padding is not", "[gpu]") {
  const auto model = lin_model();
  const attacks::Apgd apgd(Threat::linf(0.01), {.steps = 30});
  const attacks::Pgd pgd(Threat::linf(0.01), {.steps = 5, .eot = 3});
  for (int call = 0; call < 5; ++call) {
    CHECK(values(apgd.run(model, lin_batch(3)).passes) == std::vector<double>(3, 2 * 31 + 1));
    CHECK(values(pgd.run(model, lin_batch(3)).passes) == std::vector<double>(3, 2 * 5 * 3 + 1));
  }
}

TEST_CASE("a gradient that is taken in parts equals that of the whole batch") {
  if (!device().is_cpu()) SKIP("only a CPU takes parts");
  const auto module = keyed_model({"dm-wrn-10-1", 5, 3, 64, 64});
  auto batch = as_predicted(module, {uniform(1, {67, 3, 64, 64})});
  batch.mask = uniform(2, {64, 64}) > 0.5;
  const auto clean_logits = uniform(3, {67, 5});
  const auto found_by = [&](bool fast_path) {
    const attacks::AttackedModel attacked(module, batch.images, {.fast_path = fast_path});
    if (fast_path) CHECK(attacked.fast_path()->samples_for_one_tape(67) < 67);
    return attacked.loss_and_grad(batch.images, attacks::KlFromClean{}, batch, clean_logits);
  };
  const auto [parts, whole] = std::pair(found_by(true), found_by(false));
  CHECK(relative_error(parts.logits, whole.logits) < 1e-4);
  CHECK(relative_error(parts.objective, whole.objective) < 1e-4);
  CHECK(relative_error(parts.gradient, whole.gradient) < 1e-3);
}

}  // namespace temper::test
