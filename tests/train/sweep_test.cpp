#include <temper/apps/process/sweep.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <csignal>

namespace temper::test {

TEST_CASE(
    "a sweep that is killed and started again, or run as an array, gives the unbroken one's "
    "table") {
  const Project project;
  const Words grid{"--sweep", "defense.beta=3,6", "--sweep=seed=0,1"};
  const auto straight = project.train({"output=straight"}, grid).out;
  CHECK_THAT(straight, has("defense.beta = 3") && has("defense.beta = 6") && has("±"));
  {
    const Process killed(Project::command({}, grid), project.path());
    project.wait_for("run/defense.beta=3,seed=1/state.safetensors");
    kill(killed.id(), SIGKILL);
    wait_until([&] { return killed.family().empty(); });
  }
  CHECK(!exists(project / "run/defense.beta=6,seed=1"));
  CHECK(run(Project::command({}, grid), project.path(), {{"SLURM_ARRAY_TASK_ID", "3"}}).exit_code ==
        0);
  CHECK(exists(project / "run/defense.beta=6,seed=1/last.safetensors"));
  CHECK(!exists(project / "run/defense.beta=6,seed=0"));
  CHECK(project.train({}, grid).out == straight);
  const io::Path weights = "defense.beta=3,seed=1/last.safetensors";
  CHECK((project.read("run" / weights) == project.read("straight" / weights)));
  CHECK_THAT(run(Project::command({}, grid), project.path(), {{"SLURM_ARRAY_TASK_ID", "4"}}).err,
             has("--array=0-3"));
}

TEST_CASE("a sweep goes on past a run that fails, and shows threats that differ") {
  const Project project;
  const auto failed = project.attempt({"optimizer.epochs=1"}, {"--sweep=data.crop=9,1"});
  CHECK(failed.exit_code == 2);
  CHECK_THAT(failed.err,
             has("data.crop=9: failed: error: a crop of 9") && has("data.crop=1: finished"));
  const auto table = project.train({"optimizer.epochs=1", "output=eps"},
                                   {"--sweep=threat.eps=2/255,4/255", "--jobs=2", "--format=csv"});
  CHECK_THAT(table.out, has("2/255") && has("4/255"));
}

TEST_CASE("a grid is checked before any run, and shares out the GPUs") {
  const Project project;
  const auto grid = [&](const Words& sweeps) {
    return apps::Grid::of(project / "recipe.toml", {"seed=1"}, sweeps);
  };
  const auto lists = grid({"optimizer.milestones=[1, 2], [3]"});
  CHECK(lists.runs.at(0).settings.at(0) == "optimizer.milestones=[1, 2]");
  CHECK(lists.runs.at(1).folder == "run/optimizer.milestones=_3_");
  CHECK_THAT(refusal([&] { grid({"defense.beta=3,-1"}); }), has("defense.beta"));
  CHECK_THAT(refusal([&] { grid({"defense.beta=3,3.0"}); }), has("twice"));
  CHECK_THAT(refusal([&] { grid({"seed=0,2"}); }), has("twice"));
  CHECK_THAT(refusal([&] { grid({"evaluation.steps=1,2"}); }), has("another model"));

  CHECK(apps::device_slots({}, 2, {}) == Words{""});
  CHECK(apps::device_slots({"4", "5", "7"}, 1, {}) == Words{"4", "5", "7"});
  CHECK(apps::device_slots({"0", "1", "2", "3", "4"}, 2, {}) == Words{"0,1", "2,3"});
  CHECK(apps::device_slots({"0", "1"}, 1, 3) == Words{"0", "1", "0"});
}

}  // namespace temper::test
