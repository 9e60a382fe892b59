// `evaluate` and `train`, as a C++ program calls them.
#include <temper/engine/evaluate.h>
#include <temper/engine/train.h>
#include <temper/io/weights.h>
#include <temper/report/json.h>
#include <temper/tests/support/in_process.h>
#include <temper/tests/support/project.h>

#include <c10/util/ScopeExit.h>

#include <future>

namespace temper::test {
namespace {

/// Floats between the 8-bit levels. LIN breaks sample i at the radius 0.05 + i / 1000.
data::Dataset lin_floats(int64_t count) {
  const auto first = 0.5 + at::arange(count, at::kFloat) / 500;
  return {at::stack({first, at::full_like(first, 0.5)}, 1).view({-1, 1, 1, 2}),
          at::ones({count}, at::kLong)};
}

engine::Recipe short_recipe(const Words& settings = {}) {
  return recipe_in(
      "precision = 'fp32'\nautotune = false\nmodel.arch = 'small-cnn-4'\ndata.batch_size = 10\n"
      "attack.steps = 2\noptimizer = {epochs = 4, lr = 0.05}\nevaluation.final = 'fgsm'",
      "recipe", settings);
}

at::Tensor generator_state() { return at::globalContext().defaultGenerator(at::kCPU).get_state(); }

TEST_CASE("evaluate takes floats as they are, and two threads evaluate two datasets at once") {
  const auto robust_of = [](int64_t count) {
    const auto report =
        engine::evaluate(lin_model(), lin_floats(count),
                         {.threats = {Threat::linf(0.0575), Threat::linf(0.0525)}}, {device()});
    return std::vector{report.clean.correct, report.robust.at(0).correct,
                       report.robust.at(1).correct};
  };
  const Notices quiet;
  auto other = std::async(std::launch::async, robust_of, 10);
  CHECK(robust_of(20) == std::vector<int64_t>{20, 17, 12});
  CHECK(other.get() == std::vector<int64_t>{10, 7, 2});
}

TEST_CASE("without a folder the calls write nothing, and they leave the generator as it was") {
  const TempFolder folder;
  const auto home = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  const auto back = c10::make_scope_exit([&] { std::filesystem::current_path(home); });
  const nn::Classifier noisy(
      [](const at::Tensor& x) { return lin_model()(x + 1e-3 * at::randn_like(x)); });
  const Notices quiet;
  const auto before = generator_state();

  const auto run = engine::train(short_recipe(),
                                 {.train = dark_and_light(), .test = dark_and_light()}, {device()});
  CHECK(run.history.epochs.size() == 4);
  CHECK(run.final.value().robust_accuracy() > 0.9);
  const auto again =
      engine::evaluate(run.best.value(), dark_and_light(),
                       {.attacks = {{"fgsm"}}, .precision = engine::Precision::fp32});
  CHECK(again.robust.back() == run.final->robust.back());
  CHECK(engine::evaluate(noisy, lin_floats(4), {.attacks = {{"fgsm"}}}, {device()}).of.draws == 21);

  CHECK(generator_state().equal(before));
  CHECK(is_empty(folder.path()));
}

TEST_CASE("the calls give the programs' figures, and their folders read back whole") {
  if (!device().is_cpu()) SKIP("the programs use TF32, which is off in this process");
  const Project project;
  project.train({"output=program", "evaluation.final=fgsm"});
  const auto run =
      engine::train(engine::read_recipe(project / "recipe.toml", {{"evaluation.final", "fgsm"}}),
                    {}, {.folder = project / "run"});
  CHECK((project.read("run/last.safetensors") == project.read("program/last.safetensors")));
  CHECK(engine::read_run(project / "run").history.best_test.at(0) == run.history.best_test.at(0));

  const engine::EvalOptions options{
      .threats = {Threat::l2(0.3)}, .attacks = {{"fmn", {{"steps", 20}}}}, .save_tensors = true};
  const auto report = engine::evaluate(engine::open_model({project / "run"}, device()),
                                       engine::open_dataset({project / "stripes"}), options,
                                       {.folder = project / "called"});
  project.report({"run", "--norm=l2", "--eps=0.3", "--attack=fmn", "--steps=20"});
  CHECK(project.read("called/samples.csv") == project.read("eval/samples.csv"));
  CHECK(report.adversarial.size(0) == 30);

  const auto stored = engine::read_report(project / "called");
  CHECK(report::to_text(report::as_json(stored)) == project.read("called/report.json"));
  CHECK(stored.samples.distances.equal(report.samples.distances));
  CHECK(engine::compare(std::vector{report, engine::read_report(project / "eval")})
            .rows.at(0)
            .size() == 4);
}

TEST_CASE("another function with the same weights is another model") {
  const TempFolder folder;
  const auto evaluated = [&](double sign, engine::Existing existing) {
    const nn::Classifier model([sign](const at::Tensor& x) { return sign * lin_model()(x); });
    return engine::evaluate(model, lin_floats(4), {.attacks = {{"fgsm"}}},
                            {.device = device(), .folder = folder / "out", .existing = existing});
  };
  const auto first = evaluated(1, engine::Existing::refuse);
  CHECK(evaluated(1, engine::Existing::resume).clean == first.clean);
  CHECK_THAT(refusal([&] { evaluated(-1, engine::Existing::resume); }), has("gives other logits"));
  CHECK(engine::compare(std::vector{first, evaluated(2, engine::Existing::overwrite)}).rows.size() >
        2);
}

TEST_CASE("a given model is left as it is, and a given defense and dataset resume exactly") {
  const TempFolder folder;
  const auto model = keyed_model({"small-cnn-4", 2, 1, 4, 4});
  const auto before = snapshot(*model);
  const engine::TrainParts parts{model,
                                 [](const defenses::SharedAttack& attack) {
                                   return defenses::defenses().find("mart").build(attack);
                                 },
                                 dark_and_light(), dark_and_light()};
  const auto trained_for = [&](const char* output, int epochs, const engine::TrainParts& given) {
    return engine::train(
        short_recipe({c10::str("optimizer.epochs=", epochs), "optimizer.schedule=constant"}), given,
        {.device = device(), .folder = folder / output, .existing = engine::Existing::resume});
  };
  const Notices quiet;
  const auto straight = trained_for("straight", 3, parts);
  trained_for("resumed", 1, parts);
  CHECK(snapshot(*trained_for("resumed", 3, parts).last.value().model)
            .equal(snapshot(*straight.last.value().model)));
  CHECK(snapshot(*model).equal(before));
  CHECK(straight.history.epochs.back().terms.contains("weighted_kl"));
  CHECK(engine::read_run(folder / "straight").recipe.defense.name == "given");
  CHECK_THAT(
      refusal([&] { trained_for("resumed", 4, {parts.model, {}, parts.train, parts.test}); }),
      has("'defense.name' is \"pgd-at\", but \"given\""));
  CHECK_THAT(refusal([&] { trained_for("none", 1, {}); }), has("'data.path' is missing"));
}

TEST_CASE("a monitor is told of the work, and stops it") {
  struct Impatient : Monitor {
    void announce(const std::string& text) override { told += text; }
    bool proceed() override { return false; }
    std::string told;
  } monitor;
  const engine::Context context{.device = device(), .monitor = &monitor};
  CHECK_THROWS_AS(engine::evaluate(lin_model(), lin_floats(4), {}, context), Stopped);
  CHECK_THROWS_AS(
      engine::train(short_recipe(), {.train = dark_and_light(), .test = dark_and_light()}, context),
      Stopped);
  CHECK_THAT(monitor.told, has("AutoAttack, standard version") && has("no run folder"));
}

}  // namespace
}  // namespace temper::test
