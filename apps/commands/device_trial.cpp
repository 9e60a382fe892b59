#include <temper/apps/commands/device_trial.h>
#include <temper/kernels/plans.h>
#include <temper/nn/losses.h>
#include <temper/train/train_step.h>

#include <ATen/ATen.h>

#include <chrono>
#include <numeric>

namespace temper::apps {
namespace {

/// Enough for work to be launched one by one, captured, compared again, and then only replayed.
constexpr int kUntilReplayed = 4;

/// A GPU gets the recipe's batch size, as copies of the few images that a CPU has time for. Copies
/// share their draws, so every mean over the batch stays the same.
nn::Batch made_up_batch(const nn::Classifier& model, int64_t batch_size, at::Device device) {
  const int64_t few = std::gcd(batch_size, 8);
  const auto samples = (at::arange(device.is_cpu() ? few : batch_size) % few).to(device);
  const auto images =
      keyed_noise(kernels::Distribution::uniform, kernels::RngKey(0), samples,
                  {samples.size(0), 3, 32, 32}, at::TensorOptions(device).dtype(at::kFloat));
  return {.images = images,
          .labels = attacks::plain_logits(model, images).argmin(1),
          .key = nn::DrawKey{0, 0, samples},
          .trusted = true};
}

void try_attacks(const train::Recipe& recipe, const nn::Classifier& model, nn::Batch batch,
                 std::vector<DeviceTrial::Figure>& figures) {
  const auto loss_at = [&](const at::Tensor& images) {
    return nn::cross_entropy(attacks::plain_logits(model, images), batch.labels)
        .mean()
        .item<double>();
  };
  const double clean = loss_at(batch.images);
  figures.push_back({"the clean loss", clean, 1e-3 * clean});

  const nn::Autocast mixed(batch.images.device(), recipe.training_precision());
  const auto attack = recipe.attack.blueprint.build(recipe.threat());
  at::Tensor found;
  for (int i = 0; i < (batch.images.is_cpu() ? 1 : kUntilReplayed); ++i)
    found = (*attack)(model, batch);
  const double gain = loss_at(found) - clean;
  figures.push_back({"the loss that the attack adds", gain, 0.2 * std::abs(gain)});

  // Within so small a radius, no sample falls, and so each search takes all of its steps.
  batch = batch.select(at::arange(std::min(batch.size(), kernels::kLargestUntimedBatch)));
  batch.labels = attacks::plain_logits(model, batch.images).argmax(1);
  for (const std::string name : {"apgd-ce", "fab-t", "square"}) {
    const auto blueprint = attacks::attacks().find(name);
    blueprint.fields.set("steps", int64_t{39});
    blueprint.fields.set("targets", int64_t{1});
    const auto result = blueprint.build(Threat::linf(1e-7))->run(model, batch);
    figures.push_back({"the successes of " + name, result.success.sum().item<double>(), 0});
  }
}

}  // namespace

DeviceTrial DeviceTrial::run(train::Recipe recipe, at::Device device) {
  if (device.is_cpu()) recipe.precision = train::Recipe::Precision::fp32;
  recipe.settle_precision(device);
  at::manual_seed(recipe.seed);
  const auto model = nn::make_model({recipe.arch});
  model->to(device);
  const auto batch = made_up_batch(model, recipe.data.batch_size, device);
  DeviceTrial trial;
  try_attacks(recipe, model, batch, trial.figures);

  train::TrainStep train_step(recipe, model, dist::solo(), batch.size());
  train_step.scaler().scale = 128;  // so that fp16 skips no step
  const auto loss_of_steps = [&](int count) {
    at::Tensor loss;
    for (int i = 0; i < count; ++i)
      loss = train_step.step(batch, dist::shard(batch.size(), 0, 1), 1);
    return loss.item<double>() / static_cast<double>(batch.size());
  };
  const double first = [&] {
    const kernels::PlanTiming timing;
    return loss_of_steps(1);
  }();
  const double fall = first - loss_of_steps(kUntilReplayed);
  trial.figures.push_back({"the first step's loss", first, 0.05 * first});
  trial.figures.push_back({"the loss that training removes", fall, 0.25 * std::abs(fall)});
  if (device.is_cpu()) return trial;

  constexpr int kTimedSteps = 10;
  const auto started = std::chrono::steady_clock::now();
  loss_of_steps(kTimedSteps);
  trial.step_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count() /
      kTimedSteps;
  return trial;
}

}  // namespace temper::apps
