// The cards, drivers and schedulers that people have, as stand-ins that answer like them.
#include <temper/dist/join.h>
#include <temper/engine/devices.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>
#include <temper/train/recipe.h>

#include <unistd.h>

#include <csignal>

namespace temper::test {
namespace {

/// A folder whose scripts go before the machine's programs.
struct StandIns : TempFolder {
  void add(const io::Path& name, const std::string& script) const {
    create_directories((*this / name).parent_path());
    write(name, "#!/bin/bash\n" + script);
    permissions(*this / name, std::filesystem::perms::owner_all);
  }

  Environment first_in_path(Environment more = {}) const {
    more.merge(Environment{{"PATH", path().string() + ":/usr/bin:/bin"},
                           {"TEMPER_CUDA", ""},
                           {"TORCH_CUDA_ARCH_LIST", ""}});
    return more;
  }

  /// An empty answer is that of a machine without a GPU.
  void add_gpus(const std::string& answer) const {
    write("answer", answer);
    add("nvidia-smi", "[[ -s answer ]] && cat answer");
  }
};

}  // namespace

TEST_CASE("the CUDA version and the architectures follow from what nvidia-smi says") {
  const StandIns machine;
  const auto choice = [&](const std::string& answer, const Environment& settings = {}) {
    machine.add_gpus(answer);
    const auto outcome = run(
        {"bash", "-c", "set -euo pipefail; source \"$0\"; choose_build", source("cmake/gpus.sh")},
        machine.path(), machine.first_in_path(settings));
    return outcome.exit_code == 0 ? outcome.out : "refused: " + outcome.err;
  };
  CHECK(choice("580.95.05, 9.0\n580.95.05, 9.0\n") == "13 9.0\n");  // H100
  CHECK(choice("580.65.06, 7.5\n") == "13 7.5\n");                  // T4
  CHECK(choice("580.65.06, 7.0\n") == "12 7.0\n");                  // V100
  CHECK(choice("535.183.01, 6.0\n") == "12 6.0\n");                 // P100
  CHECK(choice("550.54.15, 8.0\n") == "12 8.0\n");                  // A100
  CHECK(choice("590.44, 12.0\n590.44, 8.6\n") == "13 8.6;12.0\n");
  CHECK_THAT(choice("470.256.02, 3.7\n"), has("refused") && has("525") && has("TEMPER_CUDA=0"));
  CHECK_THAT(choice("Field \"compute_cap\" is not a valid field to query.\n"),
             has("refused") && has("not a valid field"));
  CHECK(choice("470.256.02, 3.7\n", {{"TEMPER_CUDA", "0"}}) == "cpu\n");
  CHECK(choice("") == "cpu\n");
  CHECK(choice("", {{"TEMPER_CUDA", "1"}}) == "13 8.0;9.0+PTX\n");
  CHECK(choice("", {{"TEMPER_CUDA", "12"}, {"TORCH_CUDA_ARCH_LIST", "6.0 7.0"}}) == "12 6.0 7.0\n");
  CHECK_THAT(choice("", {{"TEMPER_CUDA", "yes"}}), has("must be 0, 1, 12 or 13"));

  CHECK(train::precision_for(75) == train::Recipe::Precision::fp16);
  CHECK(train::precision_for(80) == train::Recipe::Precision::bf16);
}

TEST_CASE("./run configures again when the architectures change, and only then") {
  const StandIns machine;
  for (const std::string file : {"run", "cmake/gpus.sh", "cmake/environment.sh"})
    machine.add("temper/" + file, io::read_file(source(file)));
  for (const std::string file : {"environment-cuda12.yml", "build/cuda12/env/.created",
                                 "build/cuda12/bin/tests", "python/run"})
    machine.add("temper/" + file, "");
  machine.add("ninja", "");
  machine.add("cmake", R"([[ $1 == -S ]] || exec echo "tests: phony"
      echo "$4 $5" >>configured; touch -d tomorrow temper/build/cuda12/build.ninja)");
  machine.add_gpus("535.183.01, 7.0\n");
  for (const auto* list : {"", "", "7.0;7.5", "7.0;7.5"}) {
    CHECK(run({machine / "temper/run", "tests"}, machine.path(),
              machine.first_in_path({{"TORCH_CUDA_ARCH_LIST", list}}))
              .exit_code == 0);
  }
  CHECK(io::read_file(machine / "configured") ==
        "cuda12 -DTORCH_CUDA_ARCH_LIST=7.0\ncuda12 -DTORCH_CUDA_ARCH_LIST=7.0;7.5\n");
}

TEST_CASE("the manual's Slurm script requeues at the time limit, and not after scancel") {
  const StandIns node;
  const auto manual = io::read_file(source("docs/distributed.md"));
  const auto start = manual.find("#SBATCH");
  node.add("job", manual.substr(start, manual.find("```", start) - start));
  node.add("srun", R"(echo "$@" >command; trap 'sleep 0.2; exit 75' TERM
      echo $$ >pid; mv pid step; while :; do sleep 0.05; done)");
  node.add("scancel", "kill -TERM $(cat step)");
  node.add("scontrol", R"(echo "$@" >requeued)");
  const bool time_limit = GENERATE(true, false);
  Process job({node / "job"}, node.path(), node.first_in_path({{"SLURM_JOB_ID", "7"}}));
  wait_until([&] { return exists(node / "step"); });
  kill(job.id(), time_limit ? SIGUSR1 : SIGTERM);
  if (!time_limit) kill(std::stoi(io::read_file(node / "step")), SIGTERM);
  CHECK(job.finish(30).exit_code == 75);
  CHECK(exists(node / "requeued") == time_limit);
  CHECK_THAT(io::read_file(node / "command"), has("device=cuda"));
}

TEST_CASE("a program typed into the shell of `srun --pty` does not wait for the other tasks") {
  const Project project;
  const auto outcome = run(Project::command({}, {"--dry-run"}), project.path(),
                           {{"SLURM_STEP_NUM_TASKS", "4"},
                            {"SLURM_PROCID", "0"},
                            {"SLURM_PTY_PORT", "40001"},
                            {"SLURM_TASK_PID", std::to_string(getpid())}});
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.err, has("started once") && has("1 × "));
}

TEST_CASE("the exit code is written where a launcher cannot hide it") {
  const Project project;
  project.train({"optimizer.epochs=1"}, {"--exit-file=code", "--nproc=2"});
  CHECK(project.read("code") == "0\n");
  project.evaluate({"run", "--attack=fgsm", "--eps=0.9", "--min-robust=99%", "--exit-file=code"});
  CHECK(project.read("code") == "3\n");
  project.attempt({}, {"--exit-file=code"});
  CHECK(project.read("code") == "2\n");
  CHECK_THAT(project.attempt({}, {"--exit-file=recipe.toml"}).err, has("other than an exit code"));
  CHECK_THAT(project.read("recipe.toml"), has("stripes"));
}

TEST_CASE("ranks that share a card are told apart") {
  CHECK(refusal([] { engine::check_own_cards({"a", "b"}); }) == "accepted");
  CHECK_THAT(refusal([] { engine::check_own_cards({"a", "b", "a"}); }),
             has("3 ranks have only 2 GPUs"));
}

TEST_CASE("NCCL's ranks on one card are refused", "[.gpu]") {
  if (!dist::built_with_nccl()) SKIP("this build has no NCCL");
  const Project project;
  const auto shared = run(Project::command({"distributed.backend=auto"}, {"--nproc=2"}),
                          project.path(), {{"CUDA_VISIBLE_DEVICES", "0"}});
  CHECK(shared.exit_code == 2);
  CHECK_THAT(shared.err, has("2 ranks have only 1 GPU"));
}

}  // namespace temper::test
