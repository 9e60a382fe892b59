#include <temper/engine/recipe_reader.h>
#include <temper/store/state_file.h>
#include <temper/tests/support/pictures.h>
#include <temper/tests/support/project.h>
#include <temper/train/checkpoint.h>

#include <csignal>

namespace temper::test {

TEST_CASE(
    "a streamed run with phases that is killed and resumed ends with the unbroken run's weights") {
  if (!io::reads_images()) SKIP("no codecs");
  const Project project;
  write_pictures(project, "pictures/train", 60);
  write_pictures(project, "pictures/val", 10);
  const Words settings{"data.path=pictures",        "data.resize=9",         "data.center_crop=8",
                       "data.resized_crop=0.3",     "data.mixup=0.8",        "defense.name=pgd-at",
                       "attack.name=apgd-train",    "phases.milestones=[2]", "phases.size=[6, 10]",
                       "phases.batch_size=[15, 7]", "checkpoint.minutes=0"};
  project.train(settings + Words{"output=straight"});
  {
    const Process killed(Project::command(settings), project.path());
    project.wait_for("run/best.safetensors");
    kill(killed.id(), SIGKILL);
    wait_until([&] { return killed.family().empty(); });
  }
  CHECK_THAT(project.train(settings + Words{"data.workers=3"}, {"--resume"}).err,
             has("resuming after") && !has("after 4 epochs"));
  project.check_equals_straight();
  CHECK_THAT(project.read("run/recipe.toml"), has("stream = true"));
  CHECK(store::parse_state(project.read("run/state.safetensors"), "").losses.numel() ==
        7);  // 45 images by 7
  CHECK(project.report({"run", "--attack=fgsm"})["read"]["shape"] == std::vector{3, 8, 8});

  remove(project / "pictures/train/dark/0.png");
  CHECK_THAT(project.attempt(settings, {"--resume"}).err, has("not those that it was trained on"));
}

TEST_CASE("a stored run on class folders keeps its images in memory, and its resize") {
  const auto stored =
      engine::parse_stored_recipe("data = {name = 'folders', path = '.', resize = [8]}", "recipe");
  const auto options = stored.source.fields.values();
  CHECK(options.at("stream") == false);
  CHECK(options.at("pillow_cmyk") == false);
  if (!io::reads_images()) SKIP("no codecs");
  const TempFolder folder;
  write_pictures(folder, "", 6);
  // The fingerprint that such runs have stored.
  CHECK(data::locate("folders", folder.path(), options)
            .read(data::Split::train)
            .value()
            .fingerprint() == 3287994525);
}

TEST_CASE("the ImageNet recipes take steps, and the Fast one has its authors' rates", "[gpu]") {
  const auto fast = engine::read_recipe(source("recipes/imagenet-fast.toml"));
  const auto rate = [&](int64_t epoch, int64_t step) {
    return 0.4 * fast.schedule.factor(epoch, step, 10);
  };
  CHECK(rate(1, 5) == Approx(0.2));
  CHECK(rate(2, 0) == Approx(0.4));
  CHECK(rate(10, 0) == Approx(0.022));
  CHECK(rate(15, 10) == Approx(0.0004));
  CHECK(std::vector{fast.batch_size(6), fast.batch_size(7), fast.batch_size(13)} ==
        std::vector<int64_t>{512, 224, 128});
  const auto said = [](const Words& settings) {
    return refusal(
        [&] { engine::read_recipe(source("recipes/imagenet-fast.toml"), options_of(settings)); });
  };
  CHECK_THAT(said({"phases.size=[64]"}), has("each of the 3 phases"));
  CHECK_THAT(said({"data.batch_size=8"}), has("takes the place"));
  CHECK_THAT(said({"optimizer.shares=[1]"}), has("one more of"));

  if (!io::reads_images()) SKIP("no codecs");
  const Project home;
  write_pictures(home, "datasets/imagenet/train", 6);
  write_pictures(home, "datasets/imagenet/val", 2);
  for (const char* name : {"recipes/imagenet-fast.toml", "recipes/imagenet-salman.toml"}) {
    const auto outcome =
        run({program("train-robust"), source(name), "--set=data.list=", "--set=data.validation=2",
             "--set=model.arch=torchvision-resnet-10-4", "--set=optimizer.epochs=1",
             "--set=evaluation.steps=1", "--set=evaluation.final=fgsm"},
            home.path(), {{"HOME", home.path()}});
    INFO(outcome.err);
    CHECK(outcome.exit_code == 0);
    check_ran_without_fallbacks(home / "runs" / io::Path(name).stem());
  }
}

}  // namespace temper::test
