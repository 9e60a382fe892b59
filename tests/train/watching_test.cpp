#include <temper/io/weights.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>
#include <temper/train/alarms.h>

namespace temper::test {
namespace {

/// Robust accuracies in percent of `images`, with a clean accuracy of 80% and a falling loss.
train::History history_of(const std::vector<int64_t>& percents, int64_t images = 1000) {
  train::History history;
  for (const int64_t robust : percents) {
    history.add({1.0 / static_cast<double>(history.epochs.size() + 1),
                 1,
                 {{images, images * 80 / 100, images * robust / 100}}},
                true);
  }
  return history;
}

train::Recipe long_recipe(const Words& settings = {}) {
  return recipe_in("data.path = '.'\noptimizer.epochs = 99", "recipe", settings);
}

}  // namespace

TEST_CASE("robust accuracy of 40, 42 and 1 is catastrophic overfitting in epoch 3") {
  const auto history = history_of({40, 42, 1});
  const auto alarms = train::alarms_in(history, long_recipe());
  REQUIRE(alarms.size() == 1);
  CHECK_THAT(alarms[0].text, has("catastrophic overfitting in epoch 3") && has("of epoch 2"));
  CHECK(history.best_epoch == 2);
  CHECK_FALSE(train::training_is_over(history, long_recipe({"stop.robust_overfitting=true"})));
  CHECK(train::training_is_over(history, long_recipe({"stop.catastrophic_overfitting=true"})));

  CHECK(train::alarms_in(history_of({40, 42, 1, 0, 0, 0, 0, 0}), long_recipe()).size() == 1);
  CHECK(train::alarms_in(history_of({40, 42, 10}, 10), long_recipe()).empty());
  CHECK(train::alarms_in(history, long_recipe({"defense.name=standard"})).empty());
}

TEST_CASE("a low loss without any robustness is catastrophic overfitting, though nothing fell") {
  // The loss of epoch 2 promises 61%.
  const auto history = history_of({3, 1, 1, 5});
  const auto alarms = train::alarms_in(history, long_recipe());
  REQUIRE(alarms.size() == 1);
  CHECK_THAT(alarms[0].text, has("catastrophic overfitting in epoch 2") && has("passed 3.00%"));

  CHECK(train::alarms_in(history_of({3, 7, 8, 9}), long_recipe()).empty());
  CHECK(train::alarms_in(history, long_recipe({"threat.ramp_epochs=4"})).empty());
}

TEST_CASE("a lasting decline is robust overfitting, and a dip is not") {
  const auto declining = history_of({45, 53, 49, 48, 47, 46, 46});
  const auto alarms = train::alarms_in(declining, long_recipe());
  REQUIRE(alarms.size() == 1);
  CHECK_THAT(alarms[0].text, has("robust overfitting in epoch 7") && has("53.00% to 46.00%"));
  CHECK(train::training_is_over(declining, long_recipe({"stop.robust_overfitting=true"})));
  CHECK(train::alarms_in(history_of({45, 53, 49, 48, 52, 47, 46, 46}), long_recipe()).empty());
}

TEST_CASE("a run stops at an alarm, names it, tests its best weights and stays stopped") {
  const Project project;

  write_stripes(project, "stripes", 300);
  // As the rate rises, weight decay wipes out what was learnt.
  const Words ruin{
      "data.validation=150",  "data.batch_size=15",           "data.crop=0",
      "optimizer.epochs=60",  "optimizer.schedule=one-cycle", "optimizer.peak=1",
      "optimizer.lr=0.3",     "optimizer.weight_decay=0.15",  "stop.catastrophic_overfitting=true",
      "checkpoint.epochs=100"};
  const auto outcome = project.train(ruin);
  CHECK_THAT(outcome.err, has("warning: ") && has("robust accuracy fell") && has("; stopping"));
  CHECK_THAT(outcome.out, has("best"));
  CHECK_THAT(project.read("run/report.html"), has("class=warning"));
  const auto epochs = project.metrics().size();
  CHECK(epochs < 60);
  CHECK(project.train(ruin, {"--resume"}).out == outcome.out);
  CHECK(project.metrics().size() == epochs);
}

TEST_CASE("divergence is named with its step, and the best weights outlive it") {
  const Project project;
  const auto outcome =
      project.attempt({"optimizer.epochs=50", "optimizer.schedule=one-cycle", "optimizer.peak=1",
                       "optimizer.lr=5", "optimizer.weight_decay=20", "checkpoint.epochs=100"},
                      {"--nproc", GENERATE("1", "2")});
  CHECK(outcome.exit_code == 1);
  CHECK_THAT(outcome.err, has("diverged") && has("step ") && has("the best are those of epoch") &&
                              !has("frame #"));
  CHECK_FALSE(exists(project / "run/last.safetensors"));
  CHECK_FALSE(project.metrics().empty());
  for (const auto& [key, tensor] : io::read_safetensors(project / "run/best.safetensors").tensors)
    CHECK(tensor.isfinite().all().item<bool>());
}

TEST_CASE("a recipe ends with an evaluation, which eval-robust repeats") {
  const Project project;
  const Words settings =
      kUntilLearnt + Words{"evaluation.final=autoattack", "evaluation.final_limit=3"};
  const auto outcome = project.train(settings, {"--nproc=2"});
  CHECK_THAT(outcome.out, has("AutoAttack, standard version") && has("3 samples"));
  CHECK_THAT(project.read("run/report.html"), has("href=evaluation/report.html"));
  const auto own = nlohmann::json::parse(project.read("run/evaluation/report.json"));
  const auto again = project.report({"run", "--limit=3"});
  for (const char* key : {"robust_accuracy", "data", "settings"}) CHECK(own[key] == again[key]);
  CHECK(own["model"]["sha256"] == again["model"]["sha256"]);
  CHECK(project.train(settings, {"--resume"}).out == outcome.out);
  CHECK_THAT(project.attempt({"evaluation.final=autoatack"}).err, has("did you mean 'autoattack'"));
}

}  // namespace temper::test
