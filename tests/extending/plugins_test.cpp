#include <temper/core/plugin.h>
#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

namespace temper::test {
namespace {

/// A user's folder whose recipe takes all four kinds of component from a plugin beside it.
struct PluginProject : Project {
  PluginProject() {
    write("shades", "");
    write("libmine.so", io::read_file(program("libown.so")));
    write("base.toml", read("recipe.toml"));
    write("recipe.toml", R"(extends = "base.toml"
        plugins = ["libmine.so"]
        data = {name = "shades", path = ".", count = 46, validation = 10, batch_size = 12}
        model = {arch = "stack_2", hidden = 5}
        attack = {name = "nudge", share = 0.5}
        defense.name = "counting")");
  }

  std::string refused(const Words& settings) const {
    const auto outcome = attempt(settings);
    CHECK(outcome.exit_code == 2);
    return outcome.err;
  }
};

}  // namespace

TEST_CASE(
    "the example plugin's augmentation and attack work on any ranks, with their own defaults") {
  const Project project;
  const Words own{"plugins=" + program("libexample.so"), "data.augmentations=brightness",
                  "batch_norm.sync=true", "optimizer.epochs=1"};
  const auto loss_with = [&](const Words& settings, const Words& flags = {}) {
    project.train(own + settings, flags + Words{"--overwrite"});
    return project.metrics().at(0)["train_loss"].get<double>();
  };
  const double shifted = loss_with({"augmentation.brightness.most=0.4"});
  CHECK_THAT(project.read("run/recipe.toml"), has("[augmentation]\nbrightness.most = 0.4"));
  CHECK(loss_with({"augmentation.brightness.most=0.4"}, {"--nproc=2"}) ==
        Approx(shifted).epsilon(1e-3));
  CHECK(loss_with({"augmentation.brightness.most=0"}) != Approx(shifted).epsilon(1e-3));
  CHECK_THAT(project.attempt(own + Words{"augmentation.brightness.mots=1"}).err,
             has("did you mean 'brightness.most'"));

  loss_with(kUntilLearnt);
  const Words call{"run", "--plugin", program("libexample.so"), "--eps=0.02,0.4"};
  const auto curve = project.report(call + Words{"--attack=momentum"})["curve"];
  CHECK(curve[0]["attacks"][0]["options"]["steps"] == 50);
  CHECK(curve[0]["attacks"][0]["options"]["stop_at_success"] == true);
  CHECK(curve[0]["accuracy"] > 0.8);
  CHECK(curve[1]["accuracy"] < 0.2);
}

TEST_CASE("the README's C++ snippet attacks a model") {
  CHECK(run({program("readme-snippet")}, source()).exit_code == 0);
}

TEST_CASE("a plugin's defense logs terms and keeps state, on several ranks and across a resume") {
  const PluginProject project;
  const Words ranks{"--nproc", GENERATE("1", "2")};
  CHECK_THAT(project.train({"output=straight"}, ranks).err, has("visits 4.0000"));
  project.train({"optimizer.epochs=2"}, ranks);
  project.train({}, ranks + Words{"--resume"});
  CHECK((project.read("run/last.safetensors") == project.read("straight/last.safetensors")));
  const auto metrics = project.metrics();
  CHECK(metrics == project.metrics("straight"));
  // Samples change ranks between epochs, and their counts go with them.
  CHECK(metrics.at(2)["terms"] == nlohmann::json{{"epoch", 3}, {"visits", 3}});
  const auto state = io::read_safetensors(project / "run/state.safetensors").tensors;
  CHECK(state.at("defense/steps").item<int64_t>() == 12);
  CHECK(state.at("defense/visits").sum().item<double>() == 4 * 36);
  CHECK(state.at("model/first.weight").size(0) == 5);
}

TEST_CASE("eval-robust runs a run's plugins only when trusted, and takes their options") {
  const PluginProject project;
  project.train();
  const auto untrusted = project.evaluate({"run"});
  CHECK(untrusted.exit_code == 2);
  CHECK_THAT(untrusted.err, has("libmine.so") && has("--trust"));
  CHECK(project.report({"run", "--trust", "--attack=pgd"})["samples"] == 46);

  std::filesystem::rename(project / "libmine.so", project / "moved.so");
  const Words moved{"run", "--plugin=moved.so", "--attack=nudge", "--set=data.count=6"};
  const auto report = project.report(moved + Words{"--set=attack.share=1/4"});
  CHECK(report["samples"] == 6);
  CHECK(report["curve"][0]["attacks"][0]["options"]["share"] == 0.25);
  CHECK_THAT(project.evaluate(moved + Words{"--set=attack.share=2"}).err, has("at most 1"));
  CHECK_THAT(project.evaluate(moved + Words{"--set=model.hidden=6"}).err,
             has("another value of 'model.hidden'"));
  CHECK(project.attempt({"plugins=moved.so", "optimizer.epochs=5"}, {"--resume"}).exit_code == 0);
}

TEST_CASE("a plugin's options are validated and listed like the built-in ones") {
  const PluginProject project;
  CHECK_THAT(project.refused({"model.hidden=0"}),
             has("'model.hidden' is 0, but must be at least 1"));
  CHECK_THAT(project.refused({"data.cuont=3"}), has("did you mean 'count'?"));
  CHECK_THAT(project.refused({"defense.input=clear"}), has("did you mean 'clean'?"));
  for (const auto& outcome :
       {project.attempt({}, {"--list"}), project.evaluate({"--list", "--plugin=libmine.so"})}) {
    CHECK_THAT(outcome.out, has("stack-2: two layers\n    hidden = 8 ") && has("share = 1 ") &&
                                has("input = adversarial") && has("count = 40") && has("beta = 6"));
  }
}

TEST_CASE("a plugin that is missing, clashes or was built for another version is named") {
  const PluginProject project;
  const auto with = [&](const std::string& plugin) {
    return project.refused({"plugins=" + plugin});
  };
  CHECK_THAT(with("libabsent.so"), has("libabsent.so does not exist"));
  CHECK_THAT(with("base.toml"), has("not a shared library"));
  CHECK_THAT(with(program("logits")), has("TEMPER_PLUGIN()"));
  CHECK_THAT(with(program("libclashing.so")), has("adds the defense 'TRADES', which Temper"));
  auto bytes = project.read("libmine.so");
  CHECK_THAT(with(project.write("cut.so", bytes.substr(0, bytes.size() / 2))), has("cut short"));
  bytes[bytes.find(TEMPER_PLUGIN_MARK) + std::strlen(TEMPER_PLUGIN_MARK_START)] = '9';
  CHECK_THAT(with(project.write("other.so", bytes)),
             has("built for Temper 9.") && has("this is Temper " TEMPER_VERSION));
}

}  // namespace temper::test
