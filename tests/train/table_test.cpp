#include <temper/engine/train.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>

#include <fmt/format.h>

#include <csignal>

namespace temper::test {

TEST_CASE("the table has mean, sample deviation and count, and names stay text") {
  std::vector<engine::Run> runs;
  for (const int64_t correct : {50, 60, 70, 25}) {
    const train::Scores scores{{100, correct, 10}};
    runs.push_back({recipe_in("", "recipe", {c10::str("seed=", correct)}),
                    {.best_test = scores, .last_test = scores}});
    runs.back().recipe.arch = correct == 25 ? "wrn" : "=a_b&c";
  }
  const auto table = engine::compare(runs);
  CHECK_THAT(table.as(report::Format::text), has("3") && has("60.00 ± 10.00"));
  CHECK_THAT(table.as(report::Format::csv), has("\"runs\",\"clean\",\"clean deviation\",") &&
                                                has("\n\"pgd-at\",\"'=a_b&c\",3,60.00,10.00,") &&
                                                has("\n\"pgd-at\",\"wrn\",1,25.00,,"));
  CHECK_THAT(table.as(report::Format::latex),
             has("{llrrrrr}") && has("pgd-at & =a\\_b\\&c & 3 & 60.00 $\\pm$ 10.00 & "));
}

TEST_CASE("the table groups seeds, and refuses unfinished runs and unlike evaluations") {
  const Project project;
  const auto train = [&](const std::string& output, const Words& settings) {
    project.train(Words{"output=" + output, "optimizer.epochs=2", "evaluation.final=fgsm"} +
                  settings);
  };
  const auto table = [&](const Words& runs) {
    return run(Words{program("train-robust"), "--table"} + runs, project.path());
  };
  const auto refused = [&](const std::string& other) {
    const auto outcome = table({"a", other});
    CHECK(outcome.exit_code == 2);
    return outcome.err;
  };
  train("a", {});
  train("b", {"seed=1"});
  train("c", {"defense.beta=1"});
  const std::vector runs{engine::read_run(project / "a"), engine::read_run(project / "c"),
                         engine::read_run(project / "b")};
  const auto rows = engine::compare(runs).rows;
  REQUIRE(rows.size() == 3);
  CHECK(rows[0] ==
        Words{"recipe", "model", "runs", "clean", "PGD-3", "fgsm", "last: clean", "last: PGD-3"});
  CHECK(rows[1][2] == "2");
  CHECK(rows[2][0] == "trades, defense.beta = 1");
  const auto report = nlohmann::json::parse(project.read("c/evaluation/report.json"));
  CHECK(rows[2][3] == fmt::format("{:.2f}", 100 * report["clean_accuracy"].get<double>()));
  CHECK(rows[2][5] == fmt::format("{:.2f}", 100 * report["robust_accuracy"].get<double>()));
  CHECK_THAT(table({"a", "c", "b", "--format=latex"}).out,
             has("trades, defense.beta = 1 & preact-resnet-8-4 & 1 & " + rows[2][3]));

  CHECK_THAT(refused("./a"), has("same seed"));
  CHECK_THAT(refused("stripes"), has("not a run folder"));
  train("radius", {"threat.eps=0.04"});
  CHECK_THAT(refused("radius"), has("the threat is \"Linf 0.04\", but \"Linf 0.05\" in a"));
  train("fewer", {"evaluation.final_limit=5"});
  CHECK_THAT(refused("fewer"), has("samples is 5, but 30"));
  for (const std::string file : {"report.json", "samples.safetensors"})
    project.write("c/evaluation/" + file, project.read("b/evaluation/" + file));
  CHECK_THAT(refused("c"), has("other weights"));
  remove(project / "b/evaluation/report.json");
  CHECK_THAT(refused("b"), has("not finished"));
  const Process endless(Project::command({"optimizer.epochs=100000"}), project.path());
  project.wait_for("run/metrics.jsonl");
  kill(endless.id(), SIGTERM);
  wait_until([&] { return endless.family().empty(); });
  CHECK_THAT(refused("run"), has("of 100000 epochs"));
}

}  // namespace temper::test
