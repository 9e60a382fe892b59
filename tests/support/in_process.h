#pragma once

#include <temper/eval/summary.h>
#include <temper/report/json.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/recipes.h>
#include <temper/train/trainer.h>

/// Training and evaluating through the libraries, without files or programs.
namespace temper::test {

/// 60 images of 1×4×4 whose class is their brightness.
inline data::Dataset dark_and_light() {
  const auto labels = at::arange(60) % 2;
  const auto pixels = labels.view({-1, 1, 1, 1}) * 150 + uniform(1, {60, 1, 4, 4}).cpu() * 100;
  return {pixels.to(at::kByte), labels, {"dark", "light"}};
}

/// Six epochs of PGD-AT unless `settings` say otherwise, with `images` as the test set too.
inline train::History trained(const std::shared_ptr<nn::Model>& model, const data::Dataset& images,
                              const std::vector<std::string>& settings = {}) {
  auto recipe = recipe_in(R"(precision = "fp32"
      autotune = false
      data = {path = ".", batch_size = 10}
      attack.steps = 2
      optimizer = {epochs = 6, lr = 0.05})",
                          "recipe", settings);
  const auto splits = train::Splits::of(recipe, images, images, /*photographs=*/false);
  train::Trainer trainer(recipe, model, splits, device(), dist::solo());
  Monitor silent;
  train::Storage nowhere;
  REQUIRE(trainer.run(silent, nowhere));
  return trainer.state().history;
}

/// Settings as flags would give them.
struct Judging {
  std::string norm = "linf";
  std::vector<double> radii = {8.0 / 255};
  std::string attack = "autoattack";
  Options options = {};

  operator eval::Settings() const {
    eval::Settings settings{.attack_options = options};
    for (const double eps : radii) settings.threats.push_back(Threat::named(norm, eps));
    for (const auto& name : split(attack)) settings.attacks.push_back({name});
    return settings;
  }
};

/// What report.json would hold.
inline report::Json summarise(const eval::Evaluation& evaluation) {
  auto found = begin_report(
      evaluation, {.model = {}, .data = eval::Identity::Data::of(evaluation.job().dataset)});
  add_figures(evaluation, found);
  return report::Json::parse(report::to_text(report::as_json(found)));
}

inline report::Json report_of(const eval::Job& job) {
  const Notices quiet;
  eval::Evaluation evaluation(job, dist::solo());
  Monitor silent;
  REQUIRE(evaluation.run(silent));
  return summarise(evaluation);
}

/// At each epsilon.
inline std::vector<double> robust_accuracies(const nn::Classifier& model,
                                             const data::Dataset& images, const Judging& settings) {
  const auto report = report_of({model, images, settings, {}, device()});
  std::vector<double> shares;
  for (const auto& point : report["curve"]) shares.push_back(point["accuracy"]);
  return shares;
}

}  // namespace temper::test
