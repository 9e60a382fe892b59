#include <temper/engine/train.h>
#include <temper/io/formats/image.h>
#include <temper/io/weights.h>
#include <temper/store/numbered_folder.h>
#include <temper/tests/support/in_process.h>
#include <temper/tests/support/project.h>

namespace temper::test {
namespace {

const Words kOneEpoch{"optimizer.epochs=1"};

std::vector<io::Path> event_files(const io::Path& folder) {
  std::vector<io::Path> files;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().filename().string().starts_with("events.")) files.push_back(file);
  }
  return files;
}

}  // namespace

TEST_CASE("a start prints what it has read, and the reports store it") {
  const Project project;
  CHECK_THAT(project.train(kOneEpoch).err, has("train-images-idx3-ubyte") &&
                                               has("30 of 1×8×8, with pixels from") &&
                                               has("0 = 0, 1 = 1, 2 = 2"));
  CHECK_THAT(project.read("run/report.html"), has("t10k-images-idx3-ubyte"));
  const auto read = project.report({"run", "--attack=fgsm"})["read"];
  CHECK_THAT(read["files"].dump(), has("t10k-images-idx3-ubyte") && has("t10k-labels-idx1-ubyte"));
  CHECK(read["count"] == 30);
  CHECK(read["shape"].dump() == "[1,8,8]");
  CHECK(read["classes"].size() == 3);
}

TEST_CASE("numbered folders come with a warning that names data.class_order") {
  if (!io::reads_images()) SKIP("no codecs");
  const Project project;
  for (int i = 0; i < 22; ++i)
    project.write(c10::str("numbered/", i % 11, "/", i, ".png"),
                  io::encode_png(at::full({1, 8, 8}, i, at::kByte)));
  const Words settings{"data.path=numbered", "data.validation=0"};
  CHECK_THAT(project.attempt(settings, {"--dry-run"}).err,
             has("data.class_order") && has("2 = 10"));
  CHECK_THAT(project.attempt(settings + Words{"data.class_order=number"}, {"--dry-run"}).err,
             !has("data.class_order") && has("2 = 2"));
}

TEST_CASE("a last batch of one image trains") {
  const Notices quiet;
  // Its last maps are 1×1, where one image gives BatchNorm no variance.
  const auto model = nn::make_model({"resnet-10-2", 2, 1, 4, 4});
  model->to(device());
  const auto history =
      trained(model, dark_and_light(), {"data.validation=9", "optimizer.epochs=1"});
  CHECK(std::isfinite(history.epochs.at(0).train_loss));
  CHECK_THAT(quiet.text(), has("one image alone"));
}

TEST_CASE("a resume tests again on a changed test set, and keeps another command's evaluation") {
  const Project project;
  const auto settings = kOneEpoch + Words{"evaluation.final=fgsm"};
  project.train(settings);
  CHECK(project.evaluate({"run", "--attack=pgd", "--output=run/evaluation", "--overwrite"})
            .exit_code == 0);
  const auto theirs = project.read("run/evaluation/report.json");
  project.write("stripes/t10k-labels-idx1-ubyte", idx_file(at::ones(30, at::kByte)));
  CHECK_THAT(project.train(settings, {"--resume"}).err, has("tested again"));
  CHECK(project.read("run/evaluation-2/report.json") == theirs);
  CHECK_THAT(project.read("run/evaluation/report.json"), has("\"fgsm\""));
}

TEST_CASE("an evaluation does not resume without a setting that it began with") {
  const Project project;
  project.train(kOneEpoch);
  const Words common{"run", "--attack=pgd", "--output=begun", "--resume"};
  for (const Words& first : {Words{"--set=attack.eot=2"}, Words{"--resize=8"}}) {
    remove_all(project / "begun");
    REQUIRE(project.evaluate(common + first).exit_code == 0);
    CHECK_THAT(project.evaluate(common).err, has("cannot resume"));
  }
}

TEST_CASE("an overwritten run leaves TensorBoard one file, under a later name") {
  const Project project;
  project.train(kOneEpoch);
  const auto before = event_files(project / "run");
  project.train(kOneEpoch, {"--overwrite"});
  const auto after = event_files(project / "run");
  REQUIRE((before.size() == 1 && after.size() == 1));
  CHECK(before[0] < after[0]);
}

TEST_CASE("numbered output folders are one for each start, and belong to their source") {
  const TempFolder folder;
  const auto runs = folder / "runs";
  using store::Existing;
  using store::NumberedFolder;
  const NumberedFolder first(runs, "exp.toml", Existing::refuse);
  const NumberedFolder other(runs, "exp-2.toml", Existing::refuse);
  const NumberedFolder second(runs, "exp.toml", Existing::refuse);
  CHECK(other.path() == runs / "exp-2");
  CHECK(second.path() == runs / "exp-3");
  CHECK(NumberedFolder(runs, "exp.toml", Existing::overwrite).path() == second.path());
  CHECK(NumberedFolder(runs, "exp-2.toml", Existing::overwrite).path() == other.path());
}

TEST_CASE("the table names the conditions of an evaluation that is not the run's own") {
  const Project project;
  project.train(kOneEpoch + Words{"evaluation.final=fgsm"});
  project.evaluate({"run", "--attack=fgsm", "--eps=0.01", "--limit=5", "--output=run/evaluation",
                    "--overwrite"});
  CHECK(engine::compare(std::vector{engine::read_run(project / "run")}).rows[0].at(5) ==
        "fgsm (Linf 0.01, 5 images)");
}

}  // namespace temper::test
