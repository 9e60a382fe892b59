#include <temper/engine/recipe_reader.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/simulated.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("every recipe passes a dry run with its own model, and takes real steps on a small one",
          "[gpu]") {
  const Project home;
  write_small_cifar(home, "datasets");
  const Environment at_home{{"HOME", home.path()}};
  // pgd-at comes first, because fine-tune starts from it.
  std::vector<io::Path> files{source("recipes/pgd-at.toml")};
  for (const auto& entry : std::filesystem::directory_iterator(source("recipes"))) {
    const auto& file = entry.path();
    if (file.extension() == ".toml" && file != files[0] && file.stem() != "quickstart")
      files.push_back(file);
  }
  REQUIRE(files.size() >= 14);
  // The simulated GPU's convolutions are slow, and it would need ten minutes for the wider model.
  const std::string small = on_simulated_gpu() ? "preact-resnet-8-4" : "wrn-10-1";
  for (const auto& file : files) {
    CAPTURE(file);
    const auto text = io::read_file(file);
    CHECK_THAT(text, has("from no paper") ||
                         (has("Published") && (has("reproduced") || has("Reproduced"))));
    if (file.stem().string().starts_with("imagenet"))
      continue;  // streamed_run_test.cpp has their data
    Words command{program("train-robust"), file, "--set=data.validation=10", "--set=data.limit=26"};
    if (file.stem().string().ends_with("mnist")) command.emplace_back("--set=data.name=cifar10");
    if (device().is_cpu()) {
      const auto dry =
          run(command + Words{"--dry-run", "--set=attack.steps=1"}, home.path(), at_home);
      INFO(dry.err);
      CHECK(dry.exit_code == 0);
    }

    const auto real = run(command + Words{"--set=model.arch=" + small, "--set=optimizer.epochs=2",
                                          "--set=data.batch_size=8", "--set=awp.from_epoch=1",
                                          "--set=evaluation.limit=4", "--set=evaluation.steps=2",
                                          "--set=evaluation.final=fgsm"},
                          home.path(), at_home);
    INFO(real.err);
    CHECK(real.exit_code == 0);
    CHECK_THAT(real.err, !has("does not use") && !has("not finite"));
    CHECK(home.metrics("runs" / file.stem()).size() == 2);
    check_ran_without_fallbacks(home / "runs" / file.stem());
  }
}

TEST_CASE("a recipe holds only what is its own") {
  const auto awp = train::settings_of(engine::read_recipe(source("recipes/trades-awp.toml")));
  CHECK(awp.at("model.arch") == "\"wrn-34-10\"");
  CHECK(awp.at("threat.eps") == "\"8/255\"");
  CHECK(awp.at("optimizer.milestones") == "[99, 149]");
  CHECK(awp.at("data.crop") == "4");

  const TempFolder folder;
  folder.write("a.toml", "extends = 'b.toml'");
  folder.write("b.toml", "extends = 'a.toml'");
  CHECK_THAT(refusal([&] { engine::read_recipe(folder / "a.toml"); }), has("in a circle"));
  folder.write("b.toml", "\nseed = -1\ndata.name = 'mnist'");
  CHECK_THAT(refusal([&] { engine::read_recipe(folder / "a.toml"); }), has("b.toml:2"));
}

}  // namespace temper::test
