#include <temper/train/recipe.h>
#include <temper/train/toml_fields.h>

namespace temper::train {

std::vector<std::pair<std::string, Fields>> Recipe::tables() {
  std::vector<std::pair<std::string, Fields>> all;
  const auto table = [&](const char* name, const auto& list) {
    list(all.emplace_back(name, Fields()).second);
  };
  table("", [&](Fields& field) {
    field("seed", seed, "decides the initial weights and every draw").at_least(0);
    field("output", output, "the run folder");
    field("device", device, cli::kDeviceNames, "where to compute");
    field("precision", precision, {"auto", "fp32", "bf16", "fp16"}, "of training");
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
    field.append(source.fields);
  });
  table("model", [&](Fields& field) {
    field("arch", arch, "the architecture");
    field("mean", normalisation.mean, "subtracted from each channel").at_least(0).at_most(1);
    field("std", normalisation.std, "divides each channel").above(0).at_most(1);
    field("weights", start.weights, "a file to start from");
    field("pick", start.pick, "one of its sets of weights");
    field("zoo", start.zoo, "its name in RobustBench");
    field("trust", start.trust, "allow it to be TorchScript");
    field.append(architecture.fields);
  });
  table("threat", [&](Fields& field) {
    field("norm", norm, {"linf", "l2"}, "the norm");
    field("eps", eps, "the radius").at_least(0);
  });
  table("attack", [&](Fields& field) { attack.visit(field); });
  table("defense", [&](Fields& field) { defense.visit(field); });
  table("optimizer", [&](Fields& field) {
    optimizer.visit(field);
    schedule.visit(field);
  });
  table("batch_norm", [&](Fields& field) {
    field("sync", parallel.sync_batch_norm, "take statistics over all ranks");
    field("buffers", parallel.buffers, {"average", "rank0", "local"},
          "what ranks do with running statistics");
    field("frozen_epochs", frozen.epochs, "epochs in which the statistics stand still");
  });
  table("evaluation", [&](Fields& field) {
    field("steps", evaluation.steps, "of PGD, in validation and on the test set")
        .at_least(1)
        .at_most(1e6);
    field("step_size", evaluation.step_size, "length of a step").above(0);
    field("batch_size", evaluation.batch_size, "on each rank").at_least(1).at_most(1e9);
    field("limit", evaluation.limit, "use only the first images of the test set").at_least(0);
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

std::map<std::string, std::string> Recipe::settings() const {
  std::map<std::string, std::string> result;
  Recipe copy = *this;
  for (const auto& [table, fields] : copy.tables()) {
    for (const Field& field : fields.list()) {
      if (const auto value = toml_text(field)) result[dotted(table, field.name)] = *value;
    }
  }
  return result;
}

std::string Recipe::text() const {
  std::string result;
  Recipe copy = *this;
  for (const auto& [table, fields] : copy.tables()) {
    if (!table.empty()) result += "\n[" + table + "]\n";
    for (const Field& field : fields.list()) {
      if (const auto value = toml_text(field)) result += field.name + " = " + *value + "\n";
    }
  }
  return result;
}

Threat Recipe::threat() const { return {norm, eps.value_or(Threat::usual_eps(norm))}; }

nn::Precision Recipe::training_precision() const {
  if (precision == Precision::bf16) return nn::Precision::bf16;
  return precision == Precision::fp16 ? nn::Precision::fp16 : nn::Precision::fp32;
}

void Recipe::settle_precision(at::Device target) {
  if (precision == Precision::automatic)
    precision = target.is_cpu() ? Precision::fp32 : Precision::bf16;
}

std::string first_difference(const Recipe& recipe, const Recipe& other,
                             const std::vector<std::string>& ignored) {
  auto ours = recipe.settings();
  auto theirs = other.settings();
  for (const auto& item : theirs) ours.try_emplace(item.first, "not set");
  std::string found;
  for (const auto& item : ours) {
    const auto& key = item.first;
    const auto& value = theirs.try_emplace(key, "not set").first->second;
    if (value == item.second ||
        std::ranges::any_of(ignored, [&](const auto& start) { return key.starts_with(start); }))
      continue;
    // Another component explains every difference in its options.
    if (found.empty() || key.ends_with(".name"))
      found = c10::str("'", key, "' is ", item.second, ", but ", value);
  }
  return found;
}

}  // namespace temper::train
