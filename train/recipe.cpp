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
    field("seed", seed, "the seed for the initial weights and every random draw").at_least(0);
    field("name", name, "what tables call the method");
    field("output", output, "the run folder");
    field("device", device, "where to compute: auto, cpu, cuda, or one GPU as in cuda:1");
    field("precision", precision, {"auto", "fp32", "bf16", "fp16"},
          "the floating-point type that training computes in");
    field("autotune", autotune, "choose a GPU's convolutions by timing them");
    field("plugins", plugins, "shared libraries that add components");
  });
  table("data", [&](Fields& field) {
    field("name", data.name, "the dataset's name; by default detected from the files at data.path");
    field("path", data.path, "the dataset's folder");
    field("batch_size", data.batch_size, "the training batch size, summed over all ranks")
        .at_least(1)
        .at_most(1e9);
    field("limit", data.limit, "use only this many images from the start of the training set")
        .at_least(1);
    field("validation", data.validation, "images held out to choose the best epoch").at_least(0);
    field("crop", data.crop, "the largest random shift of an image, in pixels").at_least(0);
    field("padding", data.padding, {"zeros", "reflect"},
          "what fills the border that a random shift uncovers");
    field("flip", data.flip, "mirror half of the images");
    field("cutout", data.cutout, "the side of Cutout's black square, in pixels; 0 for none")
        .at_least(0)
        .at_most(1e4);
    field("cutmix", data.cutmix, "the chance that CutMix pastes in a box from another image")
        .at_least(0)
        .at_most(1);
    field("mixup", data.mixup, "Mixup's alpha; 0 for none").at_least(0).at_most(2);
    field("resized_crop", data.resized_crop,
          "the least share of the area that a random resized crop keeps; 0 for none")
        .at_least(0)
        .at_most(1);
    field("label_smoothing", data.label_smoothing,
          "the share of each label that is spread over all classes")
        .at_least(0)
        .at_most(1);
    field("extra", data.extra, "an .npz file of extra training images");
    field("extra_share", data.extra_share, "the share of each batch that comes from data.extra")
        .at_least(0)
        .at_most(1);
    field("augmentations", data.augmentations,
          "more augmentations by name, which run in this order");
    field.append(source.fields);
  });
  table("augmentation", [&](Fields& field) {
    for (size_t i = 0; i < std::min(augmentations.size(), data.augmentations.size()); ++i)
      field.append(augmentations[i].fields, data.augmentations[i] + ".");
  });
  table("phases", [&](Fields& field) { phases.visit(field); });
  table("model", [&](Fields& field) {
    field("arch", arch, "the model's architecture");
    field("mean", normalisation.mean, "the mean that is subtracted from each input channel")
        .at_least(0)
        .at_most(1);
    field("std", normalisation.std, "the standard deviation that divides each input channel")
        .above(0)
        .at_most(1);
    field("per_image", normalisation.per_image,
          "normalise each image by its own mean and standard deviation");
    field("channels", channels, "repeat grey images over this many channels")
        .at_least(1)
        .at_most(4);
    field("weights", start.weights, "a file or run folder with the weights to start from");
    field("pick", start.pick, "which set of weights to take, if model.weights holds several");
    field("zoo", start.zoo, "the RobustBench name of the model in model.weights");
    field("trust", start.trust, "allow model.weights to be a TorchScript program");
    field.append(architecture.fields);
  });
  table("threat", [&](Fields& field) {
    field("norm", norm, join(norms().names()));
    field("eps", eps, "the radius of the threat's ball, for pixels in [0, 1]").at_least(0);
    field("ramp_epochs", ramp_epochs, "epochs over which the training eps grows from 0")
        .at_least(0)
        .at_most(1e6);
  });
  table("attack", [&](Fields& field) { attack.visit(field); });
  table("defense", [&](Fields& field) { defense.visit(field); });
  table("optimizer", [&](Fields& field) {
    optimizer.visit(field);
    schedule.visit(field);
    field("accumulate", gradients.accumulate,
          "passes that each rank splits its share of a batch into")
        .at_least(1)
        .at_most(1e4);
    field("clip_norm", gradients.clip_norm, "clip the gradient of all parameters to this L2 norm")
        .above(0);
    field("decay_batch_norm", gradients.decay_batch_norm,
          "apply weight decay to BatchNorm's parameters too");
  });
  table("awp", [&](Fields& field) { awp.visit(field); });
  table("averaging", [&](Fields& field) {
    field("decay", averaging.decay, "the share of the weight average that each step keeps")
        .at_least(0)
        .at_most(1);
    field("after_epochs", averaging.after_epochs,
          "epochs before averaging starts; until then it copies the weights")
        .at_least(0);
  });
  table("batch_norm", [&](Fields& field) {
    field("sync", parallel.sync_batch_norm, "take BatchNorm's batch statistics over all ranks");
    field("buffers", parallel.buffers, {"average", "rank0", "local"},
          "how ranks combine BatchNorm's running statistics");
    field("frozen_epochs", frozen.epochs,
          "ranges of epochs in which BatchNorm's running statistics are frozen");
    field("momentum", statistics_momentum, "the momentum of BatchNorm's running statistics")
        .above(0)
        .at_most(1);
  });
  table("evaluation", [&](Fields& field) {
    field("attack", evaluation.attack,
          "the attack for validation and the test set, such as pgd or mm3");
    field("steps", evaluation.steps, "the number of steps of evaluation.attack")
        .at_least(1)
        .at_most(1e6);
    field("step_size", evaluation.step_size, "the length of a step of evaluation.attack").above(0);
    field("batch_size", evaluation.batch_size, "the evaluation batch size on each rank")
        .at_least(1)
        .at_most(1e9);
    field("limit", evaluation.limit, "use only this many images from the start of the test set")
        .at_least(0);
    field("final", evaluation.final_attack,
          "an eval-robust attack to run on the best weights after training");
    field("final_limit", evaluation.final_limit,
          "the number of test images that evaluation.final attacks")
        .at_least(1);
  });
  table("stop", [&](Fields& field) {
    field("catastrophic_overfitting", stop.catastrophic_overfitting,
          "end training when catastrophic overfitting is detected");
    field("robust_overfitting", stop.robust_overfitting,
          "end training when robust overfitting is detected");
    field("non_finite_loss", stop.non_finite_loss,
          "end training at a loss that is not finite, even if the weights still are");
  });
  table("checkpoint", [&](Fields& field) {
    field("epochs", checkpoint.epochs, "save a checkpoint each time this many epochs have passed")
        .at_least(1);
    field("minutes", checkpoint.minutes,
          "also save a checkpoint each time this many minutes have passed")
        .at_least(0);
  });
  table("distributed", [&](Fields& field) {
    distributed.visit(field);
    field("unused_parameters", parallel.unused_parameters,
          "allow a loss that leaves some parameters without a gradient");
  });
  return all;
}

void refuse_without_python(const std::string& code) {
  refuse("this recipe names the Python code ", code,
         ", so it needs Temper's Python package: run python -m temper train-robust");
}

std::function<void(Recipe&)>& python_defense_importer() {
  static std::function<void(Recipe&)> importer = [](Recipe& recipe) {
    refuse_without_python(texts_of(recipe.defense.blueprint.fields.values())["code"]);
  };
  return importer;
}

Threat Recipe::threat() const { return Threat::named(norm, eps); }

std::shared_ptr<defenses::Defense> Recipe::build_defense() const {
  auto chosen = defense.blueprint.build(attack.blueprint.build(threat()));
  if (awp.gamma > 0) return std::make_shared<defenses::Awp>(chosen, awp);
  return chosen;
}

void Recipe::select_augmentations() {
  augmentations.clear();
  for (auto& name : data.augmentations) {
    name = plain_name(name);
    if (std::ranges::count(data.augmentations, name) > 1)
      refuse("'data.augmentations' has ", name, " twice");
    augmentations.push_back(temper::data::transforms().find(name));
  }
}

data::Transforms Recipe::build_augmentations(int64_t classes) const {
  const auto& registry = temper::data::transforms();
  temper::data::Transforms all;
  if (data.cutmix > 0 || data.mixup > 0)
    all.push_back(
        registry.find("mix", {{"cutmix", data.cutmix}, {"mixup", data.mixup}}).build(classes));
  if (data.cutout > 0)
    all.push_back(registry.find("cutout", {{"side", data.cutout}}).build(classes));
  for (const auto& blueprint : augmentations) all.push_back(blueprint.build(classes));
  if (std::ranges::count_if(all, &temper::data::Transform::mixes) > 1)
    refuse("two augmentations mix images, but at most one may");
  return all;
}

eval::Stage Recipe::validating_stage() const {
  const auto name = plain_name(evaluation.attack);
  if (!attacks::attacks().contains(name) || !attacks::attacks().find(name).fields.contains("steps"))
    refuse("'evaluation.attack' is \"", name,
           "\", but must be one attack that takes steps, such as pgd, apgd-ce or mm3");
  Options options{{"steps", evaluation.steps}};
  if (evaluation.step_size) options["step_size"] = *evaluation.step_size;
  const auto plan = eval::make_plan({{threat()}, {{name, options}}}, {}, false);
  if (plan.minimises)
    refuse("'evaluation.attack' cannot be a minimum-norm attack, as ", name, " is");
  std::ranges::for_each(plan.warnings, add_warning);
  return plan.stages.back();
}

std::string Recipe::validating_attack_name() const {
  const auto name = plain_name(evaluation.attack);
  return c10::str(name == "pgd" ? "PGD" : name, "-", evaluation.steps);
}

eval::Settings Recipe::final_settings() const {
  eval::Settings settings{{threat()}};
  for (const auto& name : split(evaluation.final_attack)) settings.attacks.push_back({name});
  return settings;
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
