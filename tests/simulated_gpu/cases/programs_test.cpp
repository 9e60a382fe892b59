#include <temper/tests/support/project.h>
#include <temper/tests/support/simulated.h>

namespace temper::test {
namespace {

using nlohmann::json;

const Environment kWithoutKernels{{"LD_PRELOAD", "libsimulated_device.so"}};
const Words kShortRun{"precision=bf16", "model.arch=preact-resnet-8-8", "optimizer.epochs=1",
                      "evaluation.limit=6", "attack.steps=1"};

Outcome train_in(const Project& project, const Environment& environment, const Words& settings = {},
                 const Words& flags = {}) {
  require_simulated_gpu();
  auto outcome = run(Project::command(kShortRun + settings, flags), project.path(), environment);
  UNSCOPED_INFO(outcome.err);
  return outcome;
}

json ranks_of(const Project& project, const std::string& folder = "run") {
  return json::parse(project.read(folder + "/devices.jsonl"))["ranks"];
}

double first_loss(const Project& project, const std::string& folder = "run") {
  return project.metrics(folder).at(0).at("train_loss");
}

Outcome check_device(const Environment& environment, const Words& more = {}) {
  require_simulated_gpu();
  const TempFolder folder;
  return run(Words{program("train-robust"), "--check-device", "--set=model.arch=small-cnn-4",
                   "--set=data.batch_size=6", "--set=attack.steps=1", "--set=optimizer.lr=0.02"} +
                 more,
             folder.path(), environment);
}

}  // namespace

TEST_CASE("the quick start trains on a GPU, and AutoAttack gives the CPU's count there", "[.gpu]") {
  const Project project;
  const auto trained =
      run({program("train-robust"), source("recipes/quickstart.toml"), "--set=output=run",
           "--set=model.arch=small-cnn-8", "--set=data.limit=900", "--set=data.validation=20",
           "--set=data.batch_size=32", "--set=optimizer.epochs=2", "--set=attack.steps=1",
           "--set=attack.step_size=0.1", "--set=evaluation.limit=20", "--set=evaluation.steps=2"},
          project.path());
  INFO(trained.err);
  REQUIRE(trained.exit_code == 0);
  CHECK_THAT(trained.err, !has("note:") && has("bf16 on cuda:0") && has("timing the convolutions"));

  const auto judged = [&](const std::string& on) {
    const auto outcome = run(
        {program("eval-robust"), "run", "--limit=16", "--json", "--device", on}, project.path());
    CHECK_THAT(outcome.err, on == "cpu" ? has("this machine has a GPU") : has("level"));
    return json::parse(outcome.out);
  };
  const auto [on_gpu, on_cpu] = std::pair(judged("cuda"), judged("cpu"));
  const int robust = on_cpu["curve"][0]["correct"];
  CHECK(on_gpu["clean"]["correct"] == on_cpu["clean"]["correct"]);
  CHECK(on_gpu["curve"][0]["correct"].get<int>() == Approx(robust).margin(1));
  CHECK((robust >= 2 && robust <= on_cpu["clean"]["correct"].get<int>() - 2));
  CHECK(on_gpu["precision"] == json{{"search", "tf32"}, {"confirmation", "fp32"}});
  CHECK(on_gpu["run"]["devices"][0]["fallbacks"].empty());
  CHECK(on_gpu["run"]["devices"][0]["card"].is_string());
}

TEST_CASE("each level trains as the CPU does, and says which it is", "[.simulated]") {
  const Project project;
  REQUIRE(train_in(project, {}, {"device=cpu", "precision=fp32", "output=cpu"}).exit_code == 0);
  CHECK(ranks_of(project, "cpu")[0]["level"].is_null());
  for (const std::string level : {"plain", "kernels", "graphs", "cudnn", "hopper"}) {
    const auto outcome = train_in(project, {{"TEMPER_GPU_LEVEL", level}}, {"output=" + level});
    REQUIRE(outcome.exit_code == 0);
    CHECK_THAT(outcome.err, !has("note:") && has("(simulated GPU, level " + level + ")"));
    CHECK(ranks_of(project, level)[0] == json{{"device", "cuda:0"},
                                              {"card", "simulated GPU"},
                                              {"level", level},
                                              {"fallbacks", json::array()}});
    CHECK(first_loss(project, level) == Approx(first_loss(project, "cpu")).epsilon(0.02));
  }
  const auto older =
      train_in(project, {{"TEMPER_GPU_LEVEL", "hopper"}, {"SIMULATED_GPU_CAPABILITY", "75"}},
               {"precision=auto"});
  CHECK_THAT(older.err, has("works at the level cudnn") && has("fp16 on cuda:0"));

  const auto wrong = train_in(project, {{"TEMPER_GPU_LEVEL", "fast"}});
  CHECK(wrong.exit_code == 2);
  CHECK_THAT(wrong.err, has("TEMPER_GPU_LEVEL is 'fast'") && has("plain, kernels"));
}

TEST_CASE("a GPU without Temper's kernels trains and evaluates at the level plain",
          "[.simulated]") {
  const Project project;
  const auto outcome = train_in(project, kWithoutKernels,
                                {"precision=auto", "distributed.backend=auto",
                                 "evaluation.final=fast", "evaluation.final_limit=4"},
                                {"--nproc=2"});
  REQUIRE(outcome.exit_code == 0);
  CHECK_THAT(outcome.err, has("works at the level plain") && !has("plain version"));
  const auto ranks = json::parse(project.read("run/evaluation/report.json"))["run"]["devices"];
  CHECK(ranks[1] == json{{"device", "cuda:1"},
                         {"card", "unknown"},
                         {"level", "plain"},
                         {"fallbacks", {"the level cudnn is not available"}}});
}

TEST_CASE("two ranks on two GPUs train as one does, and a resume adds its own record",
          "[.simulated]") {
  const Project project;
  const Words exact{"precision=fp32", "batch_norm.sync=true", "defense.name=pgd-at"};
  REQUIRE(train_in(project, {}, exact + Words{"output=one", "device=cuda:1"}).exit_code == 0);
  CHECK(ranks_of(project, "one")[0]["device"] == "cuda:1");
  const auto outcome = train_in(project, {}, exact, {"--nproc=2"});
  CHECK_THAT(outcome.err, !has("note:"));
  CHECK(ranks_of(project)[1]["device"] == "cuda:1");
  CHECK(first_loss(project) == Approx(first_loss(project, "one")).epsilon(0.01));

  const auto first_line = project.read("run/devices.jsonl");
  CHECK(json::parse(first_line)["precision"] == "tf32");
  REQUIRE(train_in(project, {}, exact + Words{"optimizer.epochs=2", "device=cpu"}, {"--resume"})
              .exit_code == 0);
  const auto second = json::parse(project.read("run/devices.jsonl").substr(first_line.size()));
  CHECK((second["from_epoch"] == 2 && second["precision"] == "fp32"));

  const auto third = train_in(project, {}, {"device=cuda:2"});
  CHECK(third.exit_code == 2);
  CHECK_THAT(third.err, has("the last GPU that libtorch finds is cuda:1"));
}

TEST_CASE("a planted fault is found, costs no accuracy, and is recorded for each rank",
          "[.simulated]") {
  const auto [fault, words] =
      GENERATE(std::pair{"pointwise", "plain version of the pointwise kernel"},
               std::pair{"plan", "not using the plan 'cuDNN fused"},
               std::pair{"graph", "not as a CUDA Graph: its results differ"});
  const Project project;
  CAPTURE(fault);
  REQUIRE(train_in(project, {}, {"output=sound"}).exit_code == 0);
  const auto outcome = train_in(project, {{"SIMULATED_GPU_FAULT", fault}}, {"autotune=true"});
  REQUIRE(outcome.exit_code == 0);
  CHECK_THAT(outcome.err, has(words));
  CHECK_THAT(ranks_of(project)[0]["fallbacks"].dump(), has(words));
  CHECK(first_loss(project) == Approx(first_loss(project, "sound")).epsilon(0.005));
}

TEST_CASE("a fallback of the second rank alone is shown and recorded", "[.simulated]") {
  require_simulated_gpu();
  const Project project;
  const auto outcome = run(Project::command(kShortRun, {"--nproc=2"}), project.path(),
                           {{"SIMULATED_GPU_FAULT", "pointwise on cuda:1"}});
  INFO(outcome.err);
  CHECK_THAT(outcome.err, has("rank 1: using the plain version of the pointwise kernel"));
  CHECK(ranks_of(project)[0]["fallbacks"].empty());
  CHECK_FALSE(ranks_of(project)[1]["fallbacks"].empty());
}

TEST_CASE("a wrong barrier count ends the run with the level below, and does not hang",
          "[.simulated]") {
  const Project project;
  const auto outcome =
      train_in(project, {{"SIMULATED_GPU_FAULT", "barrier"}, {"TEMPER_GPU_LEVEL", "hopper"}});
  CHECK(outcome.exit_code == 1);
  CHECK_THAT(outcome.err, has("it has trapped") && has("TEMPER_GPU_LEVEL=cudnn") && !has("note:"));
}

TEST_CASE("a step that needs 60% of the GPU's memory trains for two epochs", "[.simulated]") {
  const Project project;
  write_stripes(project, "stripes", 1039);
  const auto with = [&](int megabytes, const std::string& level) {
    return train_in(
        project,
        {{"SIMULATED_GPU_MEGABYTES", std::to_string(megabytes)}, {"TEMPER_GPU_LEVEL", level}},
        {"optimizer.epochs=2", "data.batch_size=256", "precision=fp32"}, {"--overwrite"});
  };
  constexpr int kCapacity = 15;
  CHECK_THAT(with(kCapacity * 6 / 10, "kernels").err, has("out of GPU memory"));
  const auto outcome = with(kCapacity, "cudnn");
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.err, has("too little memory for the graphs"));
  const auto weights = project.read("run/last.safetensors");
  CHECK_THAT(with(4 * kCapacity, "cudnn").err, !has("note:"));
  CHECK((project.read("run/last.safetensors") == weights));
}

TEST_CASE("a run keeps its precision on another device, and says what else changes",
          "[.simulated]") {
  const Project project;
  const Words settings{"precision=auto", "autotune=true", "optimizer.schedule=constant"};
  project.train(settings + Words{"optimizer.epochs=1"});
  const auto resumed =
      run(Project::command(settings + Words{"optimizer.epochs=2"}, {"--resume"}), project.path(),
          {{"SIMULATED_GPU_CAPABILITY", "80"}, {"TEMPER_GPU_LEVEL", "hopper"}});
  CHECK(resumed.exit_code == 0);
  CHECK_THAT(project.read("run/devices.jsonl"), has("the level hopper is not available"));
  CHECK_THAT(project.train(settings + Words{"optimizer.epochs=3", "device=cpu"}, {"--resume"}).err,
             has("bf16 on cpu") && has("goes on without them"));
}

TEST_CASE("--check-device tries each level, and names one that works", "[.simulated]") {
  SECTION("on a sound card") {
    const auto outcome = check_device({{"SIMULATED_GPU_CAPABILITY", "80"}});
    CHECK(outcome.exit_code == 0);
    CHECK_THAT(outcome.out, has("plain    works") && has("cudnn    works") &&
                                has("hopper   not available") && has("Use TEMPER_GPU_LEVEL="));
  }
  SECTION("with a plan that hangs") {
    const auto outcome =
        check_device({{"SIMULATED_GPU_FAULT", "hang"}, {"SIMULATED_GPU_CAPABILITY", "80"}},
                     {"--check-timeout=20"});
    CHECK(outcome.exit_code == 1);
    CHECK_THAT(outcome.out, has("graphs   works") && has("cudnn    HANGS") && !has("LEVEL=cudnn"));
  }
  SECTION("with a convolution that faults") {
    const auto outcome =
        check_device({{"SIMULATED_GPU_FAULT", "barrier"}}, {"--set=model.arch=small-cnn-8"});
    CHECK(outcome.exit_code == 1);
    CHECK_THAT(outcome.out, has("hopper   FAILS: CUDA error") && !has("LEVEL=hopper"));
  }
}

}  // namespace temper::test
