#include <temper/attacks/pgd.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/simulated.h>
#include <temper/train/train_step.h>

namespace temper::test {
namespace {

/// The waits of a call that has had all of its first self-checks.
int64_t waits_in_later_call(const std::function<void()>& call) {
  for (int i = 0; i < 3; ++i) call();
  return counted_in("waits", call);
}

nn::Batch on_device(nn::Batch batch) {
  batch.key->samples = batch.key->samples.to(device());
  return batch;
}

}  // namespace

TEST_CASE("a training step never waits for the GPU", "[.simulated]") {
  const Fallbacks fallbacks;
  train::TrainStep train_step(
      recipe_in("data.path = '.'\nprecision = 'bf16'\nattack.steps = 2", "recipe",
                {GENERATE("defense.name=pgd-at", "defense.name=trades")}),
      keyed_model({"resnet-8-8", 5}), dist::solo());
  auto batch = on_device(tiny_batch(6));
  batch.trusted = true;
  CHECK(waits_in_later_call([&] { train_step.step(batch, {0, 6, 6}, 1); }) == 0);
  CHECK(train_step.replays().replayed() == 1);
  CHECK(fallbacks.texts().empty());
}

TEST_CASE("PGD waits only to check its batch, whatever the steps and the model", "[.simulated]") {
  const auto module = keyed_model({GENERATE("resnet-8-4", "resnet-20-4"), 5});
  module->eval();
  const auto model =
      GENERATE(true, false)
          ? nn::Classifier(module)
          : nn::Classifier([&](const at::Tensor& images) { return module->forward(images); },
                           module);
  const attacks::Pgd attack(Threat::linf(0.03),
                            {.steps = GENERATE(1, 4), .fast_path = GENERATE(true, false)});
  auto batch = on_device(tiny_batch(4));
  CHECK(waits_in_later_call([&] { attack(model, batch); }) ==
        counted_in("waits", [&] { batch.check(); }));
  batch.trusted = true;
  CHECK(counted_in("waits", [&] { attack(model, batch); }) == 0);
}

TEST_CASE("a burst of twenty iterations is one replay and one wait, in later calls too",
          "[.simulated]") {
  const std::string name = GENERATE("apgd-ce", "fab-t", "square");
  const nn::Classifier model(keyed_model({"small-cnn-2", 5, 3, 8, 8}));
  const auto batch = on_device(as_predicted(model, tiny_batch(3)));
  const auto in_later_call = [&](const char* what, int64_t bursts) {
    const auto call = [&] {
      const auto blueprint = attacks::attacks().find(name);
      blueprint.fields.set("steps", 20 * bursts - (name == "fab-t" ? 0 : 1));
      blueprint.fields.set("targets", int64_t{1});
      (*blueprint.build(Threat::linf(1e-6)))(model, batch);
    };
    call();
    return counted_in(what, call);
  };
  CAPTURE(name);
  CHECK(in_later_call("waits", 5) - in_later_call("waits", 3) == 2);
  CHECK(in_later_call("replays", 3) == 3);
  CHECK(in_later_call("captures", 3) == 0);
}

TEST_CASE("attacks and training on the second GPU never touch the first", "[.simulated]") {
  const at::Device second(at::kCUDA, 1);
  const auto module = keyed_model({"preact-resnet-8-8", 5, 3, 8, 8});
  module->to(second);
  auto batch = tiny_batch(6);
  for (auto* tensor : {&batch.images, &batch.labels, &batch.key->samples})
    *tensor = tensor->to(second);
  batch.trusted = true;
  const auto activity = [](at::Device on) {
    return counted("launches", on) + counted("allocations", on) + counted("waits", on) +
           counted("replays", on);
  };
  const Fallbacks fallbacks;
  const int64_t before = activity(device());
  train::TrainStep train_step(
      recipe_in("data.path = '.'\nprecision = 'bf16'\nattack.steps = 1", "recipe", {}), module,
      dist::solo());
  for (int i = 0; i < 4; ++i) train_step.step(batch, {0, 6, 6}, 1);
  for (const char* name : {"apgd-ce", "square", "fmn"})
    attacks::attacks().find(name, {{"steps", "21"}}).build(Threat::linf(0.01))->run(module, batch);
  CHECK(activity(device()) == before);
  CHECK(counted("replays", second) > 0);
  CHECK(fallbacks.texts().empty());
}

}  // namespace temper::test
