#include <temper/tests/support/files.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>
#include <temper/train/history.h>

namespace temper::test {
namespace {

train::Recipe recipe_of(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return recipe_in("data.path = '.'\n" + text, "r.toml", overrides);
}

std::string fault_in(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return refusal([&] { recipe_of(text, overrides); });
}

}  // namespace

TEST_CASE("a fault in a recipe gets its file, line and a way out") {
  CHECK(fault_in("[attack]\nstep_sise = 1") ==
        "r.toml:3: unknown key 'attack.step_sise'; did you mean 'step_size'?");
  CHECK_THAT(fault_in("[attack]\neps = 0.1"), has("r.toml:3") && has("'threat.eps'"));
  CHECK_THAT(fault_in("[atack]\nsteps = 1"), has("did you mean 'attack'?"));
  CHECK_THAT(fault_in("[attack]\nsteps = 'ten'"), has("r.toml:3") && has("a whole number"));
  CHECK_THAT(fault_in("[attack]\nsteps = 2.5"), has("a whole number"));
  CHECK_THAT(fault_in("\n\n[threat]\neps = 8/255"), has("r.toml:5") && has("in quotes"));
  CHECK_THAT(fault_in("threat.eps = 8"), has("r.toml:2") && has("\"8/255\""));
  CHECK_THAT(fault_in("optimizer.lr = nan"), has("finite"));
  CHECK_THAT(fault_in("optimizer.lr = -1"), has("above 0"));
  CHECK_THAT(fault_in("defense.name = 'trade'"), has("r.toml:2") && has("'trades'"));
  CHECK_THAT(fault_in("defense.beta = 6"), has("unknown key 'defense.beta'"));
  CHECK_THAT(fault_in("optimizer.milestones = [3]"), has("schedule = \"step\""));
  CHECK_THAT(fault_in("batch_norm.frozen_epochs = [1, 10]"), has("[[1, 10]]"));
  CHECK_THAT(fault_in("", {"optimizer.rl=1"}), has("--set optimizer.rl=1: unknown key"));
  CHECK_THAT(fault_in("", {"seed"}), has("KEY=VALUE"));
}

TEST_CASE("a recipe as people save it gives the clean one's settings") {
  const auto typed = recipe_in(
      "\xEF\xBB\xBF[data]\r\npath = '.'\r\n[threat]\r\nnorm = 'Linf'\r\neps = '4 / 255'\r\n"
      "[optimizer]\r\nname = 'SGD'\r\nlr = 1\r\nepochs = 5.0\r\nschedule = 'one_cycle'",
      "r.toml");
  const auto by_flags = recipe_of("", {"threat.eps=4/255", "optimizer.lr=1.0", "optimizer.epochs=5",
                                       "optimizer.schedule=one-cycle"});
  CHECK(train::recipe_text(typed) == train::recipe_text(by_flags));
  CHECK(typed.threat().eps() == 4.0 / 255);
}

TEST_CASE("absurd values, and keys that would be ignored, are named") {
  for (const std::string setting :
       {"optimizer.lr=1e30", "optimizer.weight_decay=inf", "optimizer.momentum=9",
        "data.batch_size=0", "data.cutmix=2", "data.extra_share=0.5", "data.label_smoothing=-0.1",
        "awp.gamma=5", "averaging.decay=995", "threat.ramp_epochs=nan", "optimizer.accumulate=0",
        "optimizer.clip_norm=0", "optimizer.low_momentum=0.8", "optimizer.epochs=1e12",
        "seed=-1"}) {
    CHECK_THAT(fault_in("", {setting}), has("--set " + setting + ": ") &&
                                            has("'" + setting.substr(0, setting.find('=')) + "'"));
  }
  const Notices notices;
  recipe_of("defense.name = 'free-at'\nattack.steps = 7");
  CHECK_THAT(notices.text(), has("r.toml:3: free-at does not use [attack]"));
  CHECK_THAT(fault_in(std::string(2'000'000, '#')), has("limit of 1 MB"));
  CHECK_THAT(refusal([] { recipe_in("\xFF\xFE", "r.toml"); }), has("UTF-16"));
}

TEST_CASE("a value is the same from a recipe, a flag and C++") {
  const auto typed = engine::parse_recipe(
      "data.path = '.'", "r.toml",
      {{"seed", 9'007'199'254'740'993},
       {"threat.eps", 4.0 / 255},
       {"data.flip", false},
       {"data.limit", 10'000},
       {"model.mean", Value::List{0.5, 0.25}},
       {"model.std", Value::List{1, 1}},
       {"batch_norm.frozen_epochs", Value::List{Value::List{1, 2}, Value::List{4, 5}}}});
  const auto written = recipe_of(
      "seed = 9007199254740993\nthreat.eps = '4/255'\ndata.flip = false\ndata.limit = 10_000\n"
      "model = {mean = [0.5, 0.25], std = [1, 1]}\nbatch_norm.frozen_epochs = [[1, 2], [4, 5]]");
  const auto by_flags =
      recipe_of("", {"seed=9007199254740993", "threat.eps = '4/255'", "data.flip=false",
                     "data.limit=10_000", "model.mean=0.5, 0.25", "model.std=[1, 1]",
                     "batch_norm.frozen_epochs=[[1, 2], [4, 5]]"});
  CHECK(typed.seed == 9'007'199'254'740'993);
  CHECK(recipe_text(written) == recipe_text(typed));
  CHECK(recipe_text(by_flags) == recipe_text(typed));
  CHECK_THAT(fault_in("data.name = 'folders'\ndata.pillow_cmyk = true"), has("unknown key"));
}

TEST_CASE("a resolved recipe reads back as itself") {
  const auto recipe = recipe_of("defense = {name = 'trades', beta = 0.1}",
                                {"output=a \"b\"\\é", "batch_norm.frozen_epochs=[[1, 2]]"});
  const auto again = recipe_in(train::recipe_text(recipe), "r.toml");
  CHECK(train::recipe_text(again) == train::recipe_text(recipe));
  CHECK(again.output == "a \"b\"\\é");
  CHECK(train::settings_of(again).at("defense.beta") == "0.1");
}

TEST_CASE("a flag that names another defense retires the former one's options") {
  const Notices notices;
  const auto recipe = recipe_of("defense = {name = 'trades', beta = 3}", {"defense.name=pgd-at"});
  CHECK(recipe.defense.name == "pgd-at");
  CHECK_THAT(notices.text(), has("'defense.beta' does not apply"));
}

TEST_CASE("every recipe that comes with Temper is valid, and every key is documented") {
  const auto manual = io::read_file(source("docs/recipes.md"));
  for (const auto& file : std::filesystem::directory_iterator(source("recipes"))) {
    if (file.path().extension() != ".toml") continue;
    for (const auto& [table, fields] : engine::read_recipe(file).tables()) {
      for (const auto& field : fields.list()) {
        CAPTURE(field.name);
        CHECK((field.is_internal || manual.find("`" + field.name + "`") != std::string::npos));
      }
    }
  }
}

TEST_CASE("the five schedules") {
  using Shape = train::Schedule::Shape;
  CHECK(train::Schedule{110, Shape::constant}.factor(110, 9, 10) == 1);
  const train::Schedule step{110, Shape::step, {100, 105}};
  CHECK(step.factor(100, 9, 10) == 1);
  CHECK(step.factor(101, 0, 10) == Approx(0.1));
  CHECK(step.factor(106, 0, 10) == Approx(0.01));
  CHECK(train::Schedule{3, Shape::cosine}.factor(2, 0, 10) == Approx(0.75));
  const train::Schedule cycle{10, Shape::one_cycle, {}, 0.1, 0.2};
  CHECK(cycle.factor(2, 0, 10) == Approx(0.5));
  CHECK(cycle.factor(3, 0, 10) == Approx(1));
  CHECK(cycle.factor(7, 0, 10) == Approx(0.5));
  const train::Schedule smooth{10, Shape::one_cycle_cosine, {}, 0.1, 0.2};
  CHECK(smooth.factor(1, 0, 10) == Approx(0.04));
  CHECK(smooth.factor(2, 0, 10) == Approx(0.52));
  CHECK(smooth.factor(11, 0, 10) == Approx(4e-6));
}

TEST_CASE("validation of 45, 52 and 49 makes epoch 2 the best") {
  train::History robust;
  train::History standard;
  for (const eval::Accuracy score : {eval::Accuracy{100, 70, 45}, {100, 75, 52}, {100, 80, 49}}) {
    robust.add({0, 0, {score}}, /*by_robustness=*/true);
    standard.add({0, 0, {score}}, false);
  }
  CHECK(robust.best_epoch == 2);
  CHECK(standard.best_epoch == 3);
}

}  // namespace temper::test
