#include <temper/io/folder_lock.h>
#include <temper/io/formats/image.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <csignal>

namespace temper::test {

TEST_CASE("a run learns, prints its test figures and fills its folder") {
  const Project project;
  const auto outcome = project.train(kUntilLearnt);
  CHECK_THAT(outcome.out, has("30 images") && has("best") && has("last") && has("PGD-3"));
  CHECK_THAT(outcome.err, has("epoch 12/12") && has("img/s") && !has("note:"));
  const auto metrics = project.metrics();
  REQUIRE(metrics.size() == 12);
  CHECK(metrics.back()["epoch"] == 12);
  CHECK(metrics.back()["train_loss"] < metrics.front()["train_loss"]);
  CHECK(metrics.back()["clean_accuracy"] > 0.6);
  CHECK_THAT(project.read("run/recipe.toml"), has("momentum = 0.9") && has("beta = 6"));
  CHECK_THAT(project.read("run/report.html"), has("12 of 12 epochs"));
}

TEST_CASE("two epochs, a resume and two more equal four straight, bit for bit") {
  const Project project;
  const Words variant = GENERATE(Words{}, Words{"optimizer.name=adamw", "precision=fp16"});
  const auto straight = project.train(variant + Words{"output=straight"});
  project.train(variant + Words{"optimizer.epochs=2"}, {"--resume"});
  CHECK(project.read("run/last.safetensors") != project.read("straight/last.safetensors"));
  CHECK(project.train(variant, {"--resume"}).out == straight.out);
  project.check_equals_straight();

  const auto finished = project.train(variant, {"--resume"});
  CHECK(finished.out == straight.out);
  CHECK_THAT(finished.err, !has("img/s"));
}

TEST_CASE("a run killed inside an epoch resumes from its timed checkpoint, bit for bit") {
  const Project project;
  const Words slow{"attack.steps=40", "data.batch_size=3", "optimizer.epochs=1"};
  project.train(slow + Words{"output=straight"});
  Process killed(Project::command(slow + Words{"checkpoint.minutes=0"}), project.path());
  project.wait_for("run/state.safetensors");
  kill(killed.id(), SIGKILL);
  killed.finish();
  CHECK_THAT(project.train(slow, {"--resume"}).err, has("resuming after 0 epochs"));
  project.check_equals_straight();
}

TEST_CASE("a run is never overwritten unasked, nor resumed as another") {
  const Project project;
  project.train();
  const auto state = project.read("run/state.safetensors");
  const auto refused = [&](const Words& settings, const Words& flags) {
    const auto outcome = project.attempt(settings, flags);
    CHECK(outcome.exit_code == 2);
    return outcome.err;
  };
  CHECK_THAT(refused({}, {}), has("holds a run already") && has("--resume"));
  CHECK_THAT(refused({"optimizer.lr=0.2"}, {"--resume"}), has("'optimizer.lr' is 0.2, but 0.02"));
  CHECK_THAT(refused({"model.arch=wrn-9-1"}, {"--overwrite"}), has("6n+4"));
  CHECK_THAT(refused({"output=."}, {"--overwrite"}), has("was not written by a run"));
  write_stripes(project, "other", 60, 1);
  CHECK_THAT(refused({"data.path=other"}, {"--resume"}), has("not those that it was trained on"));
  {
    const io::FolderLock in_use(project / "run");
    CHECK_THAT(refused({}, {"--overwrite"}), has("in use by another process"));
  }
  CHECK((project.read("run/state.safetensors") == state));
  project.train({"optimizer.epochs=1"}, {"--overwrite"});
  CHECK(project.metrics().size() == 1);
}

TEST_CASE("test labels cannot affect which epoch is best") {
  const Project project;
  const auto honest = project.train(kUntilLearnt + Words{"output=honest"});
  project.write("stripes/t10k-labels-idx1-ubyte", idx_file((at::arange(30) + 1) % 3));
  CHECK(project.train(kUntilLearnt).out != honest.out);
  CHECK((project.read("run/best.safetensors") == project.read("honest/best.safetensors")));
}

TEST_CASE("a run starts from other weights with their normalisation, and resumes without them") {
  const Project project;
  project.train(kUntilLearnt + Words{"output=first", "model.mean=0.4", "model.std=0.25"});
  const Words start{"model.weights=first/last.safetensors", "optimizer.lr=1e-9",
                    "batch_norm.frozen_epochs=[[1, 9]]"};
  const auto refused = project.attempt(start + Words{"model.mean=0.5", "model.std=0.25"});
  CHECK(refused.exit_code == 2);
  CHECK_THAT(refused.err, has("mean [0.4]") && has("mean [0.5]"));

  project.train(start + Words{"optimizer.epochs=1"});
  CHECK_THAT(project.read("run/recipe.toml"), has("mean = [0.4]"));
  const auto expected = project.metrics("first").back()["robust_accuracy"];
  remove_all(project / "first");
  project.train(start, {"--resume"});
  CHECK(project.metrics().back()["robust_accuracy"] == expected);
}

TEST_CASE("paths may have a tilde, spaces and accents, and class names stay text") {
  const Project project;
  if (!io::reads_images()) SKIP("no codecs");
  for (const char* split : {"train", "test"}) {
    for (const std::string name : {"=1+1", "<script>é"}) {
      for (const char* file : {"@a,\"b.pgm", "c.pgm"})
        project.write(io::Path("mes données") / split / name / file,
                      "P5 8 8 255\n" + std::string(64, name[0]));
    }
  }
  project.write("ma recette é.toml",
                "\xEF\xBB\xBF"
                "extends = 'recipe.toml'\r\noutput = '~/résultat 1'\r\n[data]\r\npath = '~/mes "
                "données'\r\nvalidation = 0\r\n[evaluation]\r\nfinal = 'FGSM'\r\n");
  const auto outcome =
      run({program("train-robust"), "~/ma recette é.toml"}, "/", {{"HOME", project.path()}});
  REQUIRE(outcome.exit_code == 0);
  CHECK_THAT(project.read("résultat 1/evaluation/report.html"),
             has("&#60;script&#62;é") && !has("<script>"));
  CHECK_THAT(project.read("résultat 1/evaluation/samples.csv"),
             has("\"'=1+1/@a,\"\"b.pgm\"") && has(",\"'=1+1\","));
}

TEST_CASE("a dry run prints the resolved recipe and writes nothing") {
  const Project project;
  CHECK_THAT(project.train({"seed=3"}, {"--dry-run"}).out,
             has("seed = 3") && has("name = \"idx\""));
  CHECK_FALSE(exists(project / "run"));
}

TEST_CASE("a narrow network trains on AVX2 too") {
  const Project project;
  CHECK(run(Project::command(), project.path(), {{"ONEDNN_MAX_CPU_ISA", "AVX2"}}).exit_code == 0);
}

TEST_CASE("asking for CUDA without a GPU gets the way out") {
  const Project project;
  const auto outcome =
      run(Project::command({"device=cuda"}), project.path(), {{"CUDA_VISIBLE_DEVICES", ""}});
  CHECK(outcome.exit_code == 2);
  CHECK_THAT(outcome.err, has("choose \"cpu\""));
}

TEST_CASE("the quick start can be run twice") {
  const TempFolder folder;
  const Words brief{program("train-robust"),    source("recipes/quickstart.toml"),
                    "--set=optimizer.epochs=1", "--set=data.limit=200",
                    "--set=data.validation=20", "--set=evaluation.limit=20"};
  for (const char* output : {"runs/quickstart", "runs/quickstart-2"}) {
    CHECK(run(brief, folder.path()).exit_code == 0);
    CHECK(exists(folder / output / "best.safetensors"));
  }
}

}  // namespace temper::test
