#include <temper/attacks/pgd.h>
#include <temper/data/source.h>
#include <temper/dist/placement.h>
#include <temper/dist/socket.h>
#include <temper/eval/accuracy.h>
#include <temper/io/weights.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

namespace temper::test {
namespace {

void check_passes_on_ranks(int ranks, const std::string& cases) {
  const TempFolder folder;
  const auto outcome =
      run({program("tests"), "--nproc", std::to_string(ranks), cases, "--order", "decl"},
          folder.path());
  INFO(outcome.out << outcome.err);
  CHECK(outcome.exit_code == 0);
}

std::string free_port() {
  return std::to_string(dist::Socket::listen_for("127.0.0.1").local_port());
}

Environment as_torchrun(int rank, const std::string& port) {
  return {{"RANK", std::to_string(rank)},
          {"LOCAL_RANK", std::to_string(rank)},
          {"WORLD_SIZE", "2"},
          {"MASTER_ADDR", "127.0.0.1"},
          {"MASTER_PORT", port}};
}

Environment as_srun(int rank, const std::string& port) {
  return {{"SLURM_PROCID", std::to_string(rank)},
          {"SLURM_LOCALID", std::to_string(rank)},
          {"SLURM_STEP_NUM_TASKS", "2"},
          {"SLURM_STEP_NODELIST", "node7"},
          {"MASTER_PORT", port}};
}

const Environment kOneThread{{"OMP_NUM_THREADS", "1"}, {"MKL_NUM_THREADS", "1"}};

}  // namespace

TEST_CASE("the cases for several ranks pass on two and on three") {
  check_passes_on_ranks(GENERATE(2, 3), "[ranks]");
}

TEST_CASE("the cases for any number of ranks pass on two, three and eight") {
  check_passes_on_ranks(GENERATE(2, 3, 8), "[any-ranks]");
}

TEST_CASE("--nproc, torchrun's variables and srun's give the same run") {
  const Project project;
  const auto launched = run(Project::command({}, {"--nproc", "2"}), project.path(), kOneThread);
  CHECK_THAT(launched.err, has("sync = false, buffers = average") && !has("[W"));
  for (const auto launcher : {as_torchrun, as_srun}) {
    const auto port = free_port();
    const auto start = [&](int rank, const std::string& output) {
      auto environment = launcher(rank, port);
      environment.merge(Environment(kOneThread));
      return Process(Project::command({"output=" + output}, {"--overwrite"}), project.path(),
                     environment);
    };
    auto follower = start(1, "unused");
    const auto led = start(0, "led").finish();
    const auto followed = follower.finish();
    CHECK(led.exit_code == 0);
    CHECK(led.out == launched.out);
    CHECK(followed.exit_code == 0);
    CHECK((followed.out + followed.err).empty());
    CHECK_FALSE(exists(project / "unused"));
    CHECK((project.read("led/last.safetensors") == project.read("run/last.safetensors")));
  }
}

TEST_CASE(
    "one launched rank on the default back end, NCCL on a GPU, gives the lone run's weights") {
  const Project project;
  project.train({"output=lone"});
  auto environment = as_torchrun(0, free_port());
  environment["WORLD_SIZE"] = "1";
  CHECK(
      run(Project::command({"distributed.backend=auto"}), project.path(), environment).exit_code ==
      0);
  CHECK((project.read("run/last.safetensors") == project.read("lone/last.safetensors")));
}

TEST_CASE("a Slurm batch script without srun is one rank") {
  const Project project;
  const auto outcome = run(Project::command({}, {"--dry-run"}), project.path(),
                           {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}});
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.err, !has("ranks"));
  CHECK(dist::first_host("gpu[03-05,09],login1") == "gpu03");
  CHECK(dist::first_host("r[1-2]n[7,8].lab,b") == "r1n7.lab");
}

TEST_CASE("ranks with different recipes or data are refused at the start") {
  const Project project;
  write_stripes(project, "other", 60, 1);
  const auto [setting, cause] = GENERATE(std::pair("optimizer.lr=0.2", "'optimizer.lr' is 0.2"),
                                         std::pair("data.path=other", "different data"));
  const auto port = free_port();
  Process odd(Project::command({setting}), project.path(), as_torchrun(1, port));
  const auto led = run(Project::command(), project.path(), as_torchrun(0, port));
  CHECK(led.exit_code == 2);
  CHECK_THAT(led.err, has("rank 1") && has(cause));
  CHECK(odd.finish().exit_code == 2);
  CHECK_FALSE(exists(project / "run"));
}

TEST_CASE("the logged accuracy is what a fresh evaluation of the saved weights gives") {
  const Project project;
  const std::string policy = GENERATE("average", "local");
  project.train({"batch_norm.buffers=" + policy, "data.validation=30", "evaluation.step_size=0.02",
                 "evaluation.batch_size=4", "optimizer.epochs=8", "optimizer.milestones=7"},
                {"--nproc", GENERATE("2", "3")});
  const auto dataset = data::locate("", project / "stripes").read(data::Split::train).value();
  const auto model = io::load_model(project / "run/last.safetensors").model;
  model->to(device());
  Monitor silent;
  const auto fresh = eval::score(
      {.model = model, .dataset = dataset, .device = device()},
      attacks::Pgd(Threat::linf(0.05), {.steps = 3, .step_size = 0.02, .stop_at_success = true}),
      data::hold_out(dataset, 30).held_out, silent);
  const auto logged = project.metrics().back();
  CHECK(logged["clean_accuracy"] == fresh.clean_share());
  CHECK(logged["robust_accuracy"] == fresh.robust_share());
  CHECK(logged.contains("ranks") == (policy == "local"));
}

TEST_CASE("the cases for several ranks pass on GPUs too", "[.gpu]") {
  check_passes_on_ranks(2, "[ranks],[gpu-ranks]");
}

}  // namespace temper::test
