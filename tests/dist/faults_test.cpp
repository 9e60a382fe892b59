#include <temper/dist/stop.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <csignal>

namespace temper::test {
namespace {

constexpr double kPromisedSeconds = 30;
const Words kEndless{"optimizer.epochs=100000"};

void check_none_left(const Process& launcher) {
  CHECK_NOTHROW(wait_until([&] { return launcher.family().empty(); }, kPromisedSeconds));
}

}  // namespace

TEST_CASE("when a rank dies, all end with that cause") {
  const Project project;
  const int rank = GENERATE(0, 2);
  Process launcher(Project::command(kEndless, {"--nproc", "3"}), project.path());
  project.wait_for("run/metrics.jsonl");
  kill(launcher.family().at(1 + rank), SIGKILL);
  const auto outcome = launcher.finish(kPromisedSeconds);
  CHECK(outcome.exit_code == 1);
  CHECK_THAT(outcome.err, has(c10::str("rank ", rank, " died")) && !has("gloo/"));
  check_none_left(launcher);
}

TEST_CASE("when the launcher dies, no rank is left behind") {
  const Project project;
  const Process launcher(Project::command(kEndless, {"--nproc", "2"}), project.path());
  project.wait_for("run/metrics.jsonl");
  CHECK(launcher.family().size() == 3);
  kill(launcher.id(), SIGKILL);
  check_none_left(launcher);
}

TEST_CASE("when a rank throws, all end with its message") {
  const Project project;
  create_directories(project / "run/state.safetensors.partial/in the way");
  Process launcher(Project::command(kEndless, {"--nproc", "3"}), project.path());
  project.wait_for("run/recipe.toml");
  const auto outcome = launcher.finish(kPromisedSeconds);
  CHECK(outcome.exit_code == 1);
  CHECK_THAT(outcome.err, has("rank 0: cannot write") && !has("gloo/") && !has("died"));
  check_none_left(launcher);
}

TEST_CASE("when a rank stalls, all end after the recipe's timeout") {
  const Project project;
  Process launcher(Project::command(kEndless + Words{"distributed.timeout=8"}, {"--nproc", "2"}),
                   project.path());
  project.wait_for("run/metrics.jsonl");
  kill(launcher.family().at(2), SIGSTOP);
  const auto outcome = launcher.finish(8 + kPromisedSeconds);
  CHECK(outcome.exit_code == 1);
  CHECK_THAT(outcome.err, has("stalled") && has("distributed.timeout"));
  check_none_left(launcher);
}

TEST_CASE("one command survives SIGTERM and Ctrl-C, and ends as the unbroken run does") {
  const Project project;
  const Words flags{"--resume", "--nproc", GENERATE("1", "2")};
  const Words settings{"optimizer.epochs=12", "attack.steps=20", "batch_norm.buffers=local"};
  project.train(settings + Words{"output=straight"}, flags);
  for (const int signal : {SIGTERM, SIGINT}) {
    std::filesystem::remove(project / "run/recipe.toml");
    Process launcher(Project::command(settings, flags), project.path());
    project.wait_for("run/recipe.toml");
    // A terminal signals every process, and a scheduler may signal just one.
    kill(signal == SIGINT ? -launcher.id() : launcher.family().back(), signal);
    const auto outcome = launcher.finish(kPromisedSeconds);
    CHECK(outcome.exit_code == dist::kStoppedExitCode);
    CHECK_THAT(outcome.err, has("and saved") && !has("error"));
  }
  project.train(settings, flags);
  project.check_equals_straight();
}

TEST_CASE("a run resumes on another number of ranks") {
  const Project project;
  // Without an attack's signs, rounding stays small.
  const Words settings{"batch_norm.sync=true", "defense.name=standard", "optimizer.lr=0.01"};
  project.train(settings + Words{"output=straight"});
  project.train(settings + Words{"optimizer.epochs=1"}, {"--nproc", "3"});
  project.train(settings + Words{"optimizer.epochs=2"}, {"--resume"});
  project.train(settings, {"--resume", "--nproc", "2"});
  const auto straight = project.metrics("straight");
  const auto resumed = project.metrics();
  REQUIRE(resumed.size() == 4);
  for (size_t i = 0; i < 4; ++i) {
    CHECK(resumed[i]["train_loss"].get<double>() ==
          Approx(straight[i]["train_loss"].get<double>())
              .epsilon(device().is_cpu() ? 1e-3 : 0.05));  // a GPU rounds to TF32
  }
}

}  // namespace temper::test
