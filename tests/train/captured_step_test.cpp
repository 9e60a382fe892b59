#include <temper/data/loader.h>
#include <temper/defenses/trades.h>
#include <temper/engine/train.h>
#include <temper/io/formats/safetensors.h>
#include <temper/kernels/plans.h>
#include <temper/nn/losses.h>
#include <temper/store/state_file.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/ranks.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>
#include <temper/train/train_step.h>

namespace temper::test {
namespace {

enum class Reads : uint8_t { host, host_but_promises_not_to, device };

/// As a plugin's would be.
template <Reads kReads>
struct WeightedByEpoch : defenses::Defense {
  using Options = NoOptions;
  WeightedByEpoch(const defenses::SharedAttack& /*attack*/, Options /*options*/) {}

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override {
    const auto& key = batch.key.value();
    const auto ones = at::ones_like(batch.labels, at::kFloat);
    const auto epoch = kReads == Reads::device ? ones * key.present_epoch() : ones * key.epoch;
    log_term("epoch", epoch);
    return (nn::cross_entropy(model(batch.images), batch.labels) / epoch).mean();
  }
  bool capturable() const override { return kReads != Reads::host; }
};

train::Recipe recipe_with(const Words& settings) {
  return recipe_in(
      "data = {path = '.', batch_size = 6}\nprecision = 'bf16'\nattack.steps = 2\n"
      "optimizer = {lr = 0.02, epochs = 3, schedule = 'one-cycle'}",
      "recipe", settings);
}

constexpr int64_t kStepsInEpoch = 4;

/// Calls `after_step(epoch)`. Unless `captured`, every step is compared, which runs it as written.
void take_steps(train::TrainStep& train_step, const train::Recipe& recipe, bool captured,
                const std::function<void(int64_t)>& after_step = {}, int64_t rank = 0,
                int64_t ranks = 1) {
  const data::Dataset dataset{(uniform(3, {24, 3, 8, 8}) * 255).to(at::kByte),
                              at::arange(24, at::TensorOptions(device()).dtype(at::kLong)) % 5,
                              Words(5, "class")};
  for (int64_t epoch = 1; epoch <= 3; ++epoch) {
    const data::Loader loader(
        dataset, at::arange(24),
        {6, true, {1, false, true}, 7, device(), rank, ranks, recipe.build_augmentations(5)},
        epoch);
    train_step.replays().recheck();
    for (int64_t step = 0; step < kStepsInEpoch; ++step) {
      auto batch = loader.pending(step);
      if (!captured)
        batch = {{}, [&](const kernels::TensorVector& /*none*/) {
                   auto made = loader.batch(step);
                   made.trusted = false;
                   return made;
                 }};
      train_step.step(batch, loader.shard(step), {recipe, epoch, step, kStepsInEpoch});
      if (after_step) after_step(epoch);
    }
  }
}

void check_replays_equal_steps(const Words& settings, const std::shared_ptr<dist::Group>& among) {
  const Notices notices;
  at::globalContext().setDeterministicCuDNN(true);
  const auto recipe = recipe_with(settings);
  const auto weights_after = [&](bool captured) {
    train::TrainStep train_step(recipe, keyed_model({"preact-resnet-8-8", 5, 3, 8, 8}), among);
    take_steps(train_step, recipe, captured, {}, among->rank(), among->size());
    CHECK((train_step.replays().replayed() > 0) == captured);
    kernels::TensorVector all;
    for (const auto& item : train_step.result()->state())
      all.push_back(item.second.detach().flatten().cpu());
    return at::cat(all);
  };
  CAPTURE(settings);
  const auto replayed = weights_after(true);
  CHECK(largest_difference(replayed, weights_after(false)) == 0);
  if (among->size() > 1) CHECK(same_on_all_ranks(replayed));
  CHECK(notices.text().empty());
}

}  // namespace

TEST_CASE("replayed steps give the weights of steps that are launched one by one", "[.gpu]") {
  check_replays_equal_steps(
      GENERATE(Words{"averaging.decay=0.9", "data.cutmix=0.5", "data.cutout=2",
                     "threat.ramp_epochs=3", "optimizer.low_momentum=0.8", "optimizer.clip_norm=1"},
               Words{"defense.name=trades", "awp.gamma=0.01", "optimizer.name=adamw"},
               Words{"defense.name=mart", "optimizer.accumulate=2", "precision=fp32"},
               Words{"defense.name=fast-fgsm", "precision=fp16"},
               Words{"defense.name=n-fgsm", "threat.norm=l2", "optimizer.nesterov=true"},
               Words{"defense.name=free-at"}, Words{"defense.name=consistency"},
               Words{"defense.name=smooth-adv", "defense.steps=2", "defense.copies=2",
                     "threat.norm=l2", "threat.ramp_epochs=3"},
               Words{"defense.name=nuat", "data.label_smoothing=0.1"}),
      dist::solo());
}

TEST_CASE("on several ranks the passes are replayed, and the gradients reduced after them",
          "[.gpu-ranks]") {
  check_replays_equal_steps({"defense.name=trades"}, group());
}

TEST_CASE("a defense sees each epoch, whether it reads it on the host or on the device", "[.gpu]") {
  static const bool added =
      defenses::defenses().add<WeightedByEpoch<Reads::host>>("reads-host", "") &&
      defenses::defenses().add<WeightedByEpoch<Reads::host_but_promises_not_to>>("lies", "") &&
      defenses::defenses().add<WeightedByEpoch<Reads::device>>("reads-device", "");
  REQUIRE(added);
  at::globalContext().setDeterministicCuDNN(true);
  const std::string name = GENERATE("reads-host", "lies", "reads-device");
  const Notices notices;
  const auto recipe = recipe_with({"defense.name=" + name});
  train::TrainStep train_step(recipe, keyed_model({"small-cnn-8", 5, 3, 8, 8}), dist::solo());
  take_steps(train_step, recipe, true, [&](int64_t epoch) {
    CHECK(train_step.terms().at("epoch")[0].item<int64_t>() == 6 * epoch);
  });
  CHECK(train_step.replays().replayed() == (name == "reads-host" ? 0 : name == "lies" ? 1 : 7));
  CHECK(notices.text().empty() == (name != "lies"));
}

TEST_CASE("a class derived from a built-in defense or attack has promised nothing") {
  struct OwnTrades : defenses::Trades {
    using Trades::Trades;
  };
  const auto attack = recipe_with({}).attack.blueprint.build(Threat::linf(0.03));
  CHECK(defenses::Trades(attack).capturable());
  CHECK_FALSE(OwnTrades(attack).capturable());
  CHECK_FALSE(recipe_with({"attack.restarts=2"}).build_defense()->capturable());
}

TEST_CASE("the fused optimizers and the average follow the plain ones", "[kernels][.gpu]") {
  const Notices notices;
  const auto recipe =
      recipe_with(Words{"optimizer.weight_decay=0.1"} +
                  GENERATE(Words{"optimizer.low_momentum=0.5"}, Words{"optimizer.nesterov=true"},
                           Words{"optimizer.name=adamw"}));
  const auto weights_after = [&](bool fused) {
    const auto model = keyed_model({"resnet-38-6", 5});  // more tensors than one kernel takes
    const auto pairs = model->named_parameters().pairs();
    const auto optimizer = recipe.optimizer.blueprint.build({pairs.begin(), pairs.end()});
    optimizer->exempt_from_decay(model->named_parameters()["bn1.weight"]);
    train::WeightAverage average(model);
    for (int64_t step = 0; step < 3; ++step) {
      for (const auto& [key, weight] : pairs)
        weight.mutable_grad() =
            at::empty_like(weight.detach()).copy_(uniform(step, weight.sizes()) - 0.5);
      train::ScheduleState now(recipe, 2, step, 3);
      now.average_decay = 0.3 * static_cast<double>(step);
      if (fused) now = now.sent_to(device(), 1);
      optimizer->step(now);
      average.update(now);
    }
    model->zero_grad();
    return at::cat({snapshot(*model), snapshot(*average.model())});
  };
  CHECK(largest_difference(weights_after(true), weights_after(false)) < 1e-6);
  CHECK(notices.text().empty());
}

TEST_CASE("timed plans are stored, serve a resumed run, and are chosen again on another card",
          "[.gpu]") {
  at::globalContext().setDeterministicCuDNN(true);
  const Project project;
  const auto state_after = [&](const std::string& output, const Words& settings) {
    kernels::use_plans({});  // as in a new process
    const auto recipe = engine::read_recipe(
        project / "recipe.toml",
        options_of(Words{"precision=bf16", "autotune=true", "model.arch=small-cnn-8",
                         "evaluation.limit=0", "output=" + (project / output).string()} +
                   settings));
    engine::train(recipe, {}, {.device = device(), .existing = store::Existing::resume});
    return store::parse_state(project.read(output + "/state.safetensors"), output);
  };
  const Notices notices;
  auto first = state_after("run", {"optimizer.epochs=1"});
  REQUIRE_FALSE(first.plans.names.empty());
  for (auto& [kind, name] : first.plans.names) name = "ATen";
  project.write("run/state.safetensors", store::state_bytes(first));
  auto second = state_after("run", {"optimizer.epochs=2"});
  CHECK(second.plans.names == first.plans.names);
  CHECK(kernels::named_plans() == first.plans.names);
  CHECK_THAT(notices.text(), !has("chooses again"));

  second.plans.hardware = "another card";
  project.write("run/state.safetensors", store::state_bytes(second));
  CHECK(state_after("run", {"optimizer.epochs=3"}).plans.hardware ==
        kernels::plan_hardware(device()));
  CHECK_THAT(notices.text(), has("on another card, and chooses again"));

  CHECK(state_after("untimed", {"optimizer.epochs=1", "autotune=false"}).plans.hardware.empty());
}

}  // namespace temper::test
