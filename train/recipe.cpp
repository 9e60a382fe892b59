#include <temper/core/notice.h>
#include <temper/eval/plan.h>
#include <temper/kernels/gpu.h>
#include <temper/train/recipe.h>

namespace temper::train {

std::vector<std::pair<std::string, Fields>> Recipe::tables() {
  std::vector<std::pair<std::string, Fields>> all;
  const auto table = [&](const char* name, const auto& list) {
    list(all.emplace_back(name, Fields()).second);
  };
  table("", [&](Fields& field) {
    field("seed", seed, "decides the initial weights and every draw").at_least(0);
    field("output", output, "the run folder");
    field("device", device, "where to compute: auto, cpu, cuda, or one GPU as in cuda:1");
    field("precision", precision, {"auto", "fp32", "bf16", "fp16"}, "of training");
    field("autotune", autotune, "choose a GPU's convolutions by timing them");
    field("plugins", plugins, "shared libraries that add components");
  });
  table("data", [&](Fields& field) {
    field("name", data.name, "without it, what is found at path decides");
    field("path", data.path, "the dataset's folder");
    field("batch_size", data.batch_size, "over all ranks").at_least(1).at_most(1e9);
    field("limit", data.limit, "use only the first images of the training set").at_least(1);
    field("validation", data.validation, "images held out to choose the best epoch").at_least(0);
    field("crop", data.crop, "the largest random shift in pixels").at_least(0);
    field("padding", data.padding, {"zeros", "reflect"}, "what a shift brings into view");
    field("flip", data.flip, "mirror half of the images");
    field("cutout", data.cutout, "the side of a black square").at_least(0).at_most(1e4);
    field("cutmix", data.cutmix, "the chance to take a box from another image")
        .at_least(0)
        .at_most(1);
    field("mixup", data.mixup, "Mixup's alpha; 0 for none").at_least(0).at_most(2);
    field("resized_crop", data.resized_crop,
          "the least share of the area that a random resized crop keeps; 0 for none")
        .at_least(0)
        .at_most(1);
    field("label_smoothing", data.label_smoothing, "the share spread over all classes")
        .at_least(0)
        .at_most(1);
    field("extra", data.extra, "an .npz file of more images");
    field("extra_share", data.extra_share, "their share of each batch").at_least(0).at_most(1);
    field.append(source.fields);
  });
  table("phases", [&](Fields& field) { phases.visit(field); });
  table("model", [&](Fields& field) {
    field("arch", arch, "the architecture");
    field("mean", normalisation.mean, "subtracted from each channel").at_least(0).at_most(1);
    field("std", normalisation.std, "divides each channel").above(0).at_most(1);
    field("per_image", normalisation.per_image, "use each image's own in their place");
    field("channels", channels, "repeat grey images over this many").at_least(1).at_most(4);
    field("weights", start.weights, "a file to start from");
    field("pick", start.pick, "one of its sets of weights");
    field("zoo", start.zoo, "its name in RobustBench");
    field("trust", start.trust, "allow it to be TorchScript");
    field.append(architecture.fields);
  });
  table("threat", [&](Fields& field) {
    field("norm", norm, join(norms().names()));
    field("eps", eps, "the radius").at_least(0);
    field("ramp_epochs", ramp_epochs, "over which it grows from 0").at_least(0).at_most(1e6);
  });
  table("attack", [&](Fields& field) { attack.visit(field); });
  table("defense", [&](Fields& field) { defense.visit(field); });
  table("optimizer", [&](Fields& field) {
    optimizer.visit(field);
    schedule.visit(field);
    field("accumulate", gradients.accumulate, "passes that each rank takes for a batch")
        .at_least(1)
        .at_most(1e4);
    field("clip_norm", gradients.clip_norm, "the longest that the gradient may be").above(0);
    field("decay_batch_norm", gradients.decay_batch_norm, "weight decay on BatchNorm too");
  });
  table("awp", [&](Fields& field) { awp.visit(field); });
  table("averaging", [&](Fields& field) {
    field("decay", averaging.decay, "the share of the average that a step keeps")
        .at_least(0)
        .at_most(1);
    field("after_epochs", averaging.after_epochs, "until then it follows the weights").at_least(0);
  });
  table("batch_norm", [&](Fields& field) {
    field("sync", parallel.sync_batch_norm, "take statistics over all ranks");
    field("buffers", parallel.buffers, {"average", "rank0", "local"},
          "what ranks do with running statistics");
    field("frozen_epochs", frozen.epochs, "epochs in which the statistics stand still");
    field("momentum", statistics_momentum, "of the running statistics").above(0).at_most(1);
  });
  table("evaluation", [&](Fields& field) {
    field("attack", evaluation.attack, "for validation and the test set, such as pgd or mm3");
    field("steps", evaluation.steps, "of that attack").at_least(1).at_most(1e6);
    field("step_size", evaluation.step_size, "length of a step").above(0);
    field("batch_size", evaluation.batch_size, "on each rank").at_least(1).at_most(1e9);
    field("limit", evaluation.limit, "use only the first images of the test set").at_least(0);
    field("final", evaluation.final_attack, "an attack of eval-robust's for the best weights");
    field("final_limit", evaluation.final_limit, "the images that it gets").at_least(1);
  });
  table("stop", [&](Fields& field) {
    field("catastrophic_overfitting", stop.catastrophic_overfitting, "end training at it");
    field("robust_overfitting", stop.robust_overfitting, "likewise");
    field("non_finite_loss", stop.non_finite_loss, "even if the weights are still finite");
  });
  table("checkpoint", [&](Fields& field) {
    field("epochs", checkpoint.epochs, "save after this many epochs").at_least(1);
    field("minutes", checkpoint.minutes, "and after this much time").at_least(0);
  });
  table("distributed", [&](Fields& field) {
    distributed.visit(field);
    field("unused_parameters", parallel.unused_parameters, "let a loss leave out parameters");
  });
  return all;
}

Threat Recipe::threat() const { return Threat::named(norm, eps); }

std::shared_ptr<defenses::Defense> Recipe::build_defense() const {
  auto chosen = defense.blueprint.build(attack.blueprint.build(threat()));
  if (awp.gamma > 0) return std::make_shared<defenses::Awp>(chosen, awp);
  return chosen;
}

std::shared_ptr<const attacks::Attack> Recipe::build_validating_attack() const {
  const auto name = plain_name(evaluation.attack);
  if (!attacks::attacks().contains(name) || !attacks::attacks().find(name).fields.contains("steps"))
    refuse("'evaluation.attack' is \"", name,
           "\", but must be one attack that takes steps, such as pgd, apgd-ce or mm3");
  const auto plan = eval::make_plan(
      {norm, {threat().eps()}, name, evaluation.steps, evaluation.step_size}, {}, false);
  if (plan.minimises)
    refuse("'evaluation.attack' cannot be a minimum-norm attack, as ", name, " is");
  std::ranges::for_each(plan.warnings, doubt);
  return plan.stages.back().attack;
}

std::string Recipe::validating_attack_name() const {
  const auto name = plain_name(evaluation.attack);
  return c10::str(name == "pgd" ? "PGD" : name, "-", evaluation.steps);
}

eval::Settings Recipe::final_settings() const {
  return {norm, {threat().eps()}, plain_name(evaluation.final_attack)};
}

nn::Precision Recipe::training_precision() const {
  if (precision == Precision::bf16) return nn::Precision::bf16;
  return precision == Precision::fp16 ? nn::Precision::fp16 : nn::Precision::fp32;
}

void Recipe::settle_precision(at::Device target) {
  if (precision == Precision::automatic)
    precision =
        target.is_cpu() ? Precision::fp32 : precision_for(kernels::gpu_model(target).capability);
}

Recipe::Precision precision_for(int capability) {
  return capability >= 80 ? Recipe::Precision::bf16 : Recipe::Precision::fp16;
}

}  // namespace temper::train
