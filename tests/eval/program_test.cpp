#include <temper/attacks/attack.h>
#include <temper/data/source.h>
#include <temper/io/formats/image.h>
#include <temper/io/weights.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <csignal>
#include <regex>

namespace temper::test {
namespace {

/// Trained once for all cases, which only read its run.
const Project& trained() {
  static const Project project;
  static const auto outcome =
      project.train(kUntilLearnt + Words{"model.mean=0.4", "model.std=0.25"});
  return project;
}

data::Dataset test_images() {
  return data::locate("", trained() / "stripes").read(data::Split::test).value();
}

std::string refused(const Words& arguments) {
  const auto outcome = trained().evaluate(arguments);
  CHECK(outcome.exit_code == 2);
  return outcome.err;
}

/// samples.csv without its distances, which differ by rounding.
std::string verdicts(const io::Path& folder) {
  return std::regex_replace(trained().read(folder / "samples.csv"), std::regex(R"(\d\.\d{6,})"),
                            "");
}

}  // namespace

TEST_CASE("a run folder is judged on its own data and threat, and every break holds") {
  const auto& project = trained();
  const auto outcome =
      project.evaluate({"run", "--eps=0.05,0.15,0.08", "--attack=fast", "--save-tensors"});
  REQUIRE(outcome.exit_code == 0);
  CHECK_THAT(outcome.out, has("not standard") && has("after apgd-t") && has("95% interval"));
  CHECK_THAT(outcome.err, has("stripes") && has("Linf 0.05, 0.08, 0.15"));
  const auto report = nlohmann::json::parse(project.read("evaluations/run/report.json"));
  CHECK(report["samples"] == 30);
  CHECK(report["clean_accuracy"] >= report["curve"][0]["accuracy"]);
  CHECK(report["curve"][0]["accuracy"] > report["robust_accuracy"]);
  CHECK_THAT(run({"sha256sum", "run/best.safetensors"}, project.path()).out,
             has(report["model"]["sha256"]));

  const auto saved =
      io::read_safetensors(project / "evaluations/run/adversarial.safetensors").tensors;
  const auto& images = saved.at("images");
  const auto model = io::load_model(project / "run/best.safetensors").model;
  const auto correct = model->forward(images).argmax(1) == test_images().labels;
  CHECK(correct.equal(~saved.at("broken")));
  CHECK(correct.sum().item<int64_t>() == report["curve"][2]["correct"]);
  CHECK(largest_difference(images, pixels_of(test_images()) / 255) < 0.15 + 1e-6);
  CHECK(images.clamp(0, 1).equal(images));
  CHECK(project.report({"run", "--attack=fgsm"})["settings"]["eps"][0] == 0.05);
}

TEST_CASE("batch size and rank count change no verdict in float64") {
  const Words common{"run",        "--precision=fp64",
                     "--limit=9",  "--eps=0.08",
                     "--steps=30", GENERATE("--attack=apgd-t", "--attack=square")};
  const auto report = trained().report(common);
  const auto expected = verdicts("eval");
  CHECK(report["robust_accuracy"] > 0);
  for (const Words& variant : {Words{"--batch-size=1"}, Words{"--batch-size=2", "--nproc=3"}}) {
    trained().report(common + variant);
    CHECK(verdicts("eval") == expected);
  }
}

TEST_CASE("an evaluation killed midway resumes to the same verdicts, and never as another") {
  const auto& project = trained();
  const Words common{"run", "--precision=fp64", "--attack=square", "--steps=400", "--batch-size=4"};
  project.report(common + Words{"--eps=0.08"});
  const Words resumed = common + Words{"--output=killed", "--resume"};
  Process killed(Project::evaluation(resumed + Words{"--eps=0.08"}), project.path());
  const auto progress = project / "killed/progress-0.safetensors";
  wait_until([&] {
    return exists(progress) &&
           io::read_safetensors(progress).tensors.at("entries").select(1, 0).max().item<double>() ==
               2;
  });
  kill(killed.id(), SIGKILL);
  killed.finish();

  CHECK_THAT(refused(resumed + Words{"--eps=0.09"}), has("eps is [0.09], but [0.08]"));
  CHECK_THAT(refused(resumed + Words{"--eps=0.08", "--split=train", "--limit=30"}), has("data "));
  io::save_model(project / "other.safetensors",
                 *nn::make_model(io::load_model(project / "run/best.safetensors").model->spec()));
  auto other = resumed + Words{"--eps=0.08", "--data=stripes"};
  other[0] = "other.safetensors";
  CHECK_THAT(refused(other), has("model sha256"));
  CHECK_THAT(refused(common + Words{"--output=killed"}), has("holds an evaluation already"));

  CHECK(project.evaluate(resumed + Words{"--eps=0.08", "--nproc=2"}).exit_code == 0);
  CHECK(verdicts("killed") == verdicts("eval"));
}

TEST_CASE("the gate exits with 3 below a threshold or a baseline") {
  const auto& project = trained();
  const Words pgd{"--attack=pgd", "--output=gated", "--overwrite"};
  auto baseline = project.report({"run", "--attack=pgd"});
  const auto exit_code = [&](const Words& flags) {
    return project.evaluate(Words{"run"} + pgd + flags).exit_code;
  };
  CHECK(exit_code({"--min-robust", baseline["robust_accuracy"].dump(), "--min-clean=10%",
                   "--baseline=eval"}) == 0);
  CHECK(exit_code({"--min-robust=90%", "--eps=0.2"}) == 3);
  baseline["curve"][0]["correct"] = baseline["curve"][0]["correct"].get<int>() + 1;  // of 30
  project.write("better.json", baseline.dump());
  CHECK(exit_code({"--baseline=better.json", "--max-drop=0.01"}) == 3);
  CHECK(exit_code({"--baseline=better.json", "--max-drop=4%"}) == 0);
  CHECK_THAT(refused(Words{"run", "--baseline=eval", "--limit=5"} + pgd),
             has("not comparable: data samples is 5, but 30"));
  CHECK_THAT(refused({"run", "--min-robust=50"}), has("50%"));
}

TEST_CASE("a zoo entry's published figures stand beside the measured ones") {
  const auto& project = trained();
  io::write_safetensors(project / "rice.safetensors",
                        {nn::make_model({"preact-resnet-18"})->state()});
  project.write("cifar/test_batch.bin", std::string(3073, '\1'));
  const auto outcome = project.evaluate(
      {"rice.safetensors", "--zoo=Rice2020Overfitting", "--data=cifar", "--attack=fgsm"});
  CHECK_THAT(outcome.out, has("robust at L2 0.5") && has("88.67%") && has("AutoAttack at L2 0.5") &&
                              has("67.68%"));
}

TEST_CASE("a model traced in train mode is refused, with the cause") {
  const TempFolder folder;
  folder.write("t10k-images-idx3-ubyte",
               idx_file(pixels_of(test_images()).squeeze(1).slice(1, 0, 6).slice(2, 0, 6)));
  folder.write("t10k-labels-idx1-ubyte", idx_file(test_images().labels));
  const auto file = source("tests/fixtures/checkpoints/traced-training.pt");
  CHECK_THAT(refused({file, "--trust", "--no-normalize", "--data", folder.path()}),
             has("traced in train mode"));
}

TEST_CASE("flags that are wrong, missing or would be ignored are refused") {
  CHECK_THAT(refused({"run", "--steps=5"}), has("autoattack would ignore attack.steps"));
  CHECK_THAT(refused({"run", "--attack=apgd-ce", "--step-size=0.01"}),
             has("apgd-ce has no option 'step_size'"));
  CHECK_THAT(refused({"run", "--attack=autoatack"}), has("did you mean 'autoattack'"));
  CHECK_THAT(refused({"run", "--eps=8"}), has("8/255"));
  CHECK_THAT(refused({"run", "--mean=0.5", "--std=0.5"}),
             has("mean [0.4] and std [0.25], but it is given mean [0.5]"));
  CHECK_THAT(refused({"run", "--data=recipe.toml"}), has("no dataset"));
  CHECK_THAT(refused({"stripes"}), has("not a run's"));

  trained().write("edited/best.safetensors", trained().read("run/best.safetensors"));
  trained().write("edited/recipe.toml", std::regex_replace(trained().read("run/recipe.toml"),
                                                           std::regex("0\\.25"), "0.3"));
  CHECK_THAT(refused({"edited"}), has("std [0.25], but its recipe says mean [0.4] and std [0.3]"));
}

TEST_CASE(
    "foreign weights need their normalisation stated, and their architecture where it is in "
    "doubt") {
  const auto& project = trained();
  io::write_safetensors(project / "bare.safetensors",
                        {io::read_safetensors(project / "run/best.safetensors").tensors});
  const Words bare{"bare.safetensors", "--data=stripes/t10k-images-idx3-ubyte", "--attack=pgd",
                   "--eps=0.05"};
  CHECK_THAT(refused(bare), has("preact-resnet-8-4 or preact-resnet-raw-8-4"));
  CHECK_THAT(refused(bare + Words{"--arch=preact-resnet-8-4"}), has("--no-normalize"));
  CHECK(project.report(bare +
                       Words{"--arch=preact-resnet-8-4", "--mean=0.4", "--std=0.25"})["curve"] ==
        project.report({"run", "--attack=pgd"})["curve"]);
}

TEST_CASE(
    "class folders follow the model's names, which stay text, and PNG files are judged as saved") {
  const auto& project = trained();
  const std::vector<std::string> names{"zebra", "=1+1", "<img src=x>"};
  const auto model = io::load_model(project / "run/best.safetensors").model;
  io::save_model(project / "named.safetensors", *model, names);
  const Words flags{"named.safetensors", "--data=pictures", "--attack=pgd", "--eps=0.4",
                    "--save-png"};
  if (!io::reads_images()) {
    CHECK_THAT(refused({"run", "--attack=pgd", "--save-png"}), has("codecs"));
    SKIP("no codecs");
  }
  const auto dataset = test_images();
  for (const int64_t i : {0, 2, 3, 5}) {
    project.write(io::Path("pictures") / names[i % 3] / c10::str(i, ".png"),
                  io::encode_png(pixels_of(dataset)[i]));
  }
  const auto report = project.report(flags);
  CHECK(report["clean_accuracy"] >= 0.75);
  CHECK(report["classes"][1]["label"] == 2);
  CHECK_THAT(project.read("eval/report.html"),
             has("&#60;img src=x") && !has("<img src=x") && has("data:image/png"));

  // Sorted by name, the first sample is image 2.
  const auto saved = io::read_image(project / "eval/adversarial/000000.png");
  CHECK(largest_difference(saved, pixels_of(dataset)[2]) <= 102);
  const auto verdict = model->forward(saved.unsqueeze(0) / 255).argmax(1).item<int64_t>();
  CHECK_THAT(project.read("eval/samples.csv"),
             has(c10::str(",0,", verdict, ",found (not the least)\n1,")));

  project.write("pictures/=1+1/1.png", io::encode_png(pixels_of(dataset)[1]));
  project.report(flags);
  CHECK_THAT(project.read("eval/samples.csv"), has("\"'=1+1\"") && !has(",=1") && !has("\"=1"));
  project.write("pictures/zebras/0.png", io::encode_png(pixels_of(dataset)[0]));
  CHECK_THAT(refused(flags), has("did you mean 'zebra'"));
}

TEST_CASE("a flag and its key are one setting, whose default --list shows") {
  const auto& project = trained();
  for (const auto& [flag, key] : {std::pair{"--steps=3", "attack.steps=3"},
                                  {"--step-size=0.25/255", "attack.step_size=0.25/255"},
                                  {"--limit=7", "data.limit=7"},
                                  {"--seed=3", "seed=3"}}) {
    const auto by_flag = project.report({"run", "--attack=pgd", flag});
    const auto by_key = project.report({"run", "--attack=pgd", "--set", key});
    for (const char* part : {"settings", "curve", "warnings"}) CHECK(by_flag[part] == by_key[part]);
  }
  CHECK(project.report({"run", "--attack=pgd"})["curve"][0]["attacks"][0]["options"]["steps"] ==
        20);
  const auto listed = project.evaluate({"--list"}).out;
  CHECK(std::regex_search(listed, std::regex(R"(  pgd: .*\n +steps = 20)")));
}

TEST_CASE("a doubt about the attack is in the report and its page") {
  const auto report =
      trained().report({"run", "--attack=pgd", "--steps=2", "--step-size=0.25/255"});
  CHECK_THAT(report["warnings"].dump(), has("2 steps of 0.25/255 cannot reach"));
  CHECK_THAT(trained().read("eval/report.html"), has("cannot reach"));
}

TEST_CASE("a report on large images stays small") {
  if (!io::reads_images()) SKIP("no codecs");
  const auto& project = trained();
  const auto noise = at::randint(256, {12, 1, 700, 700}, at::kByte);
  project.write("large/images.npy", npy_header("|u1", noise.sizes()) + bytes_of(noise));
  project.write("large/labels.npy",
                npy_header("|u1", {12}) + bytes_of((at::arange(12) % 3).to(at::kByte)));
  project.report({"run", "--data=large", "--resize=8", "--attack=pgd", "--steps=3", "--eps=0.9"});
  CHECK_THAT(project.read("eval/report.html").substr(0, 20'000), has("data:image/png"));
  CHECK(file_size(project / "eval/report.html") < 490'000);
}

TEST_CASE("a result that cannot be written is an error") {
  const auto outcome =
      run(Words{"sh", "-c", "\"$@\" >/dev/full", "sh"} +
              Project::evaluation({"run", "--attack=fgsm", "--json", "--output=unwritten"}),
          trained().path());
  CHECK(outcome.exit_code == 1);
  CHECK_THAT(outcome.err, has("stdout"));
}

}  // namespace temper::test
