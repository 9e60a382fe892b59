// Unions, transfer matrices, and the tables and plots of several evaluations.

#include <temper/report/scoreboard.h>
#include <temper/store/report_reader.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <fmt/format.h>

#include <csignal>

namespace temper::test {
namespace {

const std::string kOddName = "=a_b&<c>";

/// With "run", and an untrained one under the odd name.
const Project& two_runs() {
  static const Project project;
  static const auto first = project.train(kUntilLearnt);
  static const auto second =
      project.train({"output=" + kOddName, "optimizer.epochs=1", "threat.eps=0.02"});
  return project;
}

std::string printed(const Words& arguments) {
  const auto outcome = arguments.front() == "--table"
                           ? run(Words{program("eval-robust")} + arguments, two_runs().path())
                           : two_runs().evaluate(arguments);
  INFO(outcome.err);
  REQUIRE(outcome.exit_code == 0);
  return outcome.out;
}

eval::Report stored_in(const char* folder) { return store::read_report(two_runs() / folder); }

report::Scoreboard board_of(const std::vector<eval::Report>& reports) {
  return report::Scoreboard::of(reports);
}

}  // namespace

TEST_CASE("one evaluation covers several norms, and counts the samples that withstand them all") {
  const Words call{"run", "--norm=linf,l2,l1", "--eps=0.08,0.5,2", "--attack=mm3",
                   "--output=union"};
  CHECK_THAT(printed(call + Words{"--nproc=2"}),
             has("mm3 at L1 2") && has("union of Linf 0.08, L2 0.5, L1 2"));
  const auto whole = stored_in("union");
  REQUIRE(whole.parts.size() == 3);
  auto in_all = at::ones({30}, at::kBool);
  for (const auto& part : whole.parts) in_all &= part.samples.distances.isnan();
  const auto written = nlohmann::json::parse(two_runs().read("union/report.json"));
  CHECK(written["union"]["correct"] == in_all.sum().item<int64_t>());
  CHECK(written["clean"]["correct"] > written["union"]["correct"]);
  CHECK(whole.samples.robust().equal(in_all));

  printed({"run", "--norm=l1", "--eps=2", "--attack=mm3", "--output=alone"});
  CHECK(stored_in("alone").samples.robust_at(2).equal(whole.parts[2].samples.robust_at(2)));

  CHECK_THAT(two_runs().evaluate(call).err, has("holds an evaluation already"));
  CHECK(two_runs().evaluate(call + Words{"--resume", "--min-robust=1"}).exit_code == 3);
  CHECK_THAT(two_runs().evaluate({"run", "--output=union", "--resume"}).err, has("cannot resume"));
  CHECK_THAT(two_runs().evaluate({"run", "--norm=linf,l2", "--eps=0.1"}).err,
             has("one epsilon for each"));
}

TEST_CASE(
    "a minimum-norm evaluation that is killed goes on, on other ranks, to the same distances") {
  const auto& project = two_runs();
  const Words call{"run",        "--norm=l2",      "--attack=fmn,ddn",
                   "--steps=40", "--batch-size=2", "--precision=fp64"};
  CHECK_THAT(printed(call + Words{"--output=straight"}), has("median L2 distance"));
  {
    Process killed(Project::evaluation(call + Words{"--output=killed"}), project.path());
    wait_until([&] { return exists(project / "killed/progress-0.safetensors"); });
    kill(killed.id(), SIGTERM);
    killed.finish();
  }
  printed(call + Words{"--output=killed", "--resume", "--nproc=2"});
  const auto [straight, resumed] = std::pair(stored_in("straight"), stored_in("killed"));
  CHECK(resumed.samples.distances.allclose(straight.samples.distances));
  CHECK_THAT(project.read("killed/samples.csv"), has("least found"));
  printed({"--table", "straight", "--plot", "steps.svg"});
  CHECK(std::ranges::count(project.read("steps.svg"), 'V') >= 25);
}

TEST_CASE("a transfer matrix judges each model on each one's images, at one threat") {
  const auto table =
      printed({"run", kOddName, "--transfer-matrix", "--attack=pgd", "--output=matrix"});
  CHECK_THAT(table,
             has("pgd from run at Linf 0.05") && has("pgd from " + kOddName + " at Linf 0.05"));
  printed({kOddName, "--transfer-from=run", "--attack=pgd", "--eps=0.05", "--output=pair"});
  CHECK(two_runs().read("pair/samples.csv") == two_runs().read("matrix/2-from-1/samples.csv"));
  CHECK(board_of({stored_in("matrix")}).rows.size() == 2);
  CHECK_THAT(two_runs().evaluate({"run", kOddName}).err, has("only --transfer-matrix"));
}

TEST_CASE("a table has a row for each model and set of conditions, and keeps names as text") {
  printed({"run", "--attack=fgsm", "--eps=0.02,0.1", "--output=a"});
  printed({"run", "--attack=pgd", "--steps=3", "--output=b"});
  printed({kOddName, "--attack=fgsm", "--eps=0.02,0.1", "--output=c"});
  printed({"run", "--attack=fgsm", "--eps=0.1", "--limit=20", "--seed=4", "--output=d"});
  const auto board = board_of({stored_in("a"), stored_in("b"), stored_in("c"), stored_in("d")});
  REQUIRE(board.rows.size() == 3);
  CHECK(board.columns ==
        Words{"clean", "fgsm at Linf 0.02", "fgsm at Linf 0.1", "pgd (steps 3) at Linf 0.05"});
  CHECK(board.differing == Words{"hash of images", "samples", "seed"});
  CHECK(!board.against_first(board.rows[2], "clean"));
  const auto [first, second] = std::pair(stored_in("a").clean, stored_in("c").clean);
  CHECK(board.against_first(board.rows[1], "clean").value().difference ==
        Approx(second.accuracy() - first.accuracy()));

  const auto as = [](const char* format) {
    return printed({"--table", "a", "c", "--format", format, "--plot=p.svg"});
  };
  CHECK_THAT(as("text"), has("(p = ") && !has("seed") &&
                             has(fmt::format("({:.1f}, ", 100 * first.interval()[0])));
  CHECK_THAT(as("latex"), has(R"(=a\_b\&\textless{}c\textgreater{} & )") && has("\\end{tabular}"));
  CHECK_THAT(as("markdown"), has(R"(| =a\_b\&\<c\> | )") && has("|---|--:"));
  CHECK_THAT(as("csv"), has("\n\"'" + kOddName + "\",") && has("\"clean: p against the first\""));
  CHECK_THAT(two_runs().read("p.svg"),
             has(">=a_b&#38;&#60;c&#62;, fgsm<") && has("L∞ radius × 255"));

  const auto refused = [](const Words& words) {
    return run(Words{program("eval-robust"), "--table"} + words, two_runs().path()).err;
  };
  CHECK_THAT(refused({"stripes"}), has("not an evaluation's folder"));
  CHECK_THAT(refused({"a", "--limit=3"}), has("excludes"));
  CHECK_THAT(refused({"a", "--plot=a/report.json"}), has("must end in .svg"));
  two_runs().write("d/samples.safetensors", two_runs().read("a/samples.safetensors"));
  CHECK_THAT(refused({"d"}), has("do not give the figures"));
}

TEST_CASE("an evaluation of the first release stands in a table") {
  const auto stored = store::read_report(source("tests/fixtures/format-1/evaluation"));
  const auto board = board_of({stored});
  CHECK(board.rows.at(0).scores.at(board.columns.back()).value == 0.9);
  CHECK(stored.samples.labels.equal(at::arange(30) % 3));
}

TEST_CASE("McNemar's test gives the binomial's two tails") {
  CHECK(report::mcnemar_p(0, 0) == 1);
  CHECK(report::mcnemar_p(1, 9) == Approx(22.0 / 1024));
  CHECK(report::mcnemar_p(9, 1) == Approx(22.0 / 1024));
  CHECK(report::mcnemar_p(2500, 2500) == Approx(1));
}

}  // namespace temper::test
