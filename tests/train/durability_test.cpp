#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

namespace temper::test {
namespace {

/// Saves after every step, so that most moments are inside a write.
void check_survives_kills(int kills) {
  const Project project;
  const Words flags{"--resume", "--nproc", GENERATE("1", "2")};
  const Words settings{c10::str("optimizer.epochs=", 3 * kills + 8), "averaging.decay=0.9",
                       "optimizer.milestones=5"};
  project.train(settings + Words{"output=straight", "checkpoint.epochs=1000"}, flags);

  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  const auto saved_at = [&] {
    std::error_code absent;
    return last_write_time(project / "run/state.safetensors", absent);
  };
  int killed = 0;
  for (int attempt = 0; attempt < kills; ++attempt) {
    remove(project / "run/recipe.toml");
    Process launcher(Project::command(settings + Words{"checkpoint.minutes=0"}, flags),
                     project.path());
    project.wait_for("run/recipe.toml");
    // Two in three get as far as a new checkpoint, however slow the machine is.
    if (attempt % 3 != 0) wait_until([&, before = saved_at()] { return saved_at() != before; });
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    if (attempt % 3 == 2) {  // inside the next write of one file
      const auto file = project / (attempt % 2 == 0 ? "run/state.safetensors.partial"
                                                    : "run/best.safetensors.partial");
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
      while (!exists(file) && std::chrono::steady_clock::now() < deadline)
        std::this_thread::yield();
    }
    kill(-launcher.id(), SIGKILL);
    killed += launcher.finish().exit_code == -SIGKILL ? 1 : 0;
    wait_until([&] { return launcher.family().empty(); });
  }
  CHECK(killed == kills);
  CHECK_THAT(project.train(settings, flags).err, has("resuming after"));
  project.check_equals_straight();
}

void flip_byte(const Project& project, const io::Path& file, double where) {
  auto bytes = project.read(file);
  bytes[static_cast<size_t>(where * static_cast<double>(bytes.size()))] ^= 1;
  project.write(file, bytes);
}

}  // namespace

TEST_CASE("after kills at random moments, a run ends as the unbroken one") {
  check_survives_kills(4);
}

TEST_CASE("after fifty too", "[.soak]") { check_survives_kills(50); }

TEST_CASE("memory is flat over 2,000 steps", "[.soak]") {
  const Project project;
  const Process training(Project::command({"optimizer.epochs=100000", "data.batch_size=2",
                                           "averaging.decay=0.9", "awp.gamma=0.01"}),
                         project.path());
  project.wait_for("run/metrics.jsonl");
  const auto kilobytes_after = [&](int64_t steps) {
    wait_until(
        [&] {
          std::this_thread::sleep_for(std::chrono::milliseconds(200));
          return 23 * std::ranges::count(project.read("run/metrics.jsonl"), '\n') >= steps;
        },
        900);
    std::ifstream status(c10::str("/proc/", training.id(), "/status"));
    std::string word;
    while (status >> word && word != "VmRSS:") continue;
    status >> word;
    return std::stoll(word);
  };
  const auto early = kilobytes_after(300);
  const auto late = kilobytes_after(2400);
  CAPTURE(early, late);
  CHECK(late - early < 8000);
}

TEST_CASE("a damaged state is detected, and the one before it offered") {
  const Project project;
  project.train({"output=straight"});
  project.train({"optimizer.epochs=3", "evaluation.limit=30"}, {});
  const Words settings{"evaluation.limit=30"};
  const auto sound = project.read("run/state.safetensors");
  const auto check_offers = [&] {
    const auto outcome = project.attempt(settings, {"--resume"});
    CHECK(outcome.exit_code == 2);
    CHECK_THAT(outcome.err,
               has("run/state.safetensors") && has("the state before it, after 3 epochs"));
    project.write("run/state.safetensors", sound);
  };
  for (const double where : {0.002, 0.9}) {
    flip_byte(project, "run/state.safetensors", where);
    check_offers();
  }
  for (const size_t length : {size_t{0}, sound.size() / 2}) {
    project.write("run/state.safetensors", sound.substr(0, length));
    check_offers();
  }
  remove(project / "run/state.safetensors");
  project.train(settings, {"--resume"});
  project.check_equals_straight();

  for (const char* file :
       {"run/state.safetensors", "run/state.previous.safetensors", "run/best.safetensors"})
    flip_byte(project, file, 0.9);
  CHECK_THAT(project.attempt(settings, {"--resume"}).err, has("no sound state before it"));
  CHECK_THAT(project.evaluate({"run", "--attack=fgsm"}).err, has("does not match its checksum"));
}

TEST_CASE("a full disk or a read-only folder keeps the last state, and says why") {
  const Project project;
  project.train({"output=straight"});
  project.train({"optimizer.epochs=2"});
  const auto state = project.read("run/state.safetensors");
  const auto check_fails = [&](const Words& command, const std::string& cause) {
    const auto outcome = run(command, project.path());
    CHECK(outcome.exit_code > 0);
    CHECK_THAT(outcome.err, has("cannot write") && has(cause));
    CHECK((project.read("run/state.safetensors") == state));
  };
  const auto resume = Project::command({}, {"--resume"});
  std::filesystem::create_symlink("/dev/full", project / "run/state.safetensors.partial");
  check_fails(resume, "No space left");
  check_fails(Words{"prlimit", c10::str("--fsize=", state.size() / 2)} + resume, "too large");

  using std::filesystem::perms;
  permissions(project / "run", perms::owner_read | perms::owner_exec);
  check_fails(resume, "Permission denied");
  const auto evaluation = project.evaluate({"straight", "--output=run/evaluation"});
  CHECK(evaluation.exit_code == 2);
  CHECK_THAT(evaluation.err, has("Permission denied") && !has("attack "));
  permissions(project / "run", perms::owner_all);

  project.train({}, {"--resume"});
  project.check_equals_straight();
}

// The first release wrote tests/fixtures/format-1, in 12 epochs. It is never made again.
TEST_CASE("a run folder of format 1 is evaluated, compared and resumed") {
  const Project project;
  copy(
      source("tests/fixtures/format-1"), project.path(),
      std::filesystem::copy_options::recursive | std::filesystem::copy_options::overwrite_existing);
  const Words evaluation{"run", "--data=stripes", "--attack=pgd"};
  const auto stored = nlohmann::json::parse(project.read("evaluation/report.json"));
  const auto fresh = project.report(evaluation + Words{"--baseline=evaluation"});
  for (const auto& change : nlohmann::json::diff(stored["curve"], fresh["curve"]))
    CHECK(change["op"] == "add");
  CHECK(project.evaluate(evaluation + Words{"--output=evaluation", "--resume"}).exit_code == 0);
  CHECK(nlohmann::json::parse(project.read("evaluation/report.json")).at("passes").is_null());
  CHECK(run({program("train-robust"), "--table", "run"}, project.path()).exit_code == 0);

  const auto before = project.metrics();
  project.write("recipe.toml", project.read("run/recipe.toml"));
  project.train({"data.path=stripes", "optimizer.epochs=14", "device=cpu"}, {"--resume"});
  const auto after = project.metrics();
  REQUIRE(after.size() == 14);
  CHECK(std::equal(before.begin(), before.end(), after.begin()));
  // As that release went on. Other processors round otherwise.
  CHECK(after[12]["train_loss"].get<double>() == Approx(0.244070).epsilon(0.02));
  CHECK(after[13]["train_loss"].get<double>() == Approx(0.215838).epsilon(0.02));
}

}  // namespace temper::test
