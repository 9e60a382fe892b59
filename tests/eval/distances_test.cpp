#include <temper/tests/support/in_process.h>

namespace temper::test {
namespace {

/// LIN leads by 0.1 + (x₁ − x₂) on these, and the first is labelled wrongly.
data::Dataset lin_images() {
  const auto pixels = at::tensor({128, 128, 128, 128, 153, 128, 204, 128, 230, 26}, at::kByte);
  return {pixels.view({5, 1, 1, 2}), at::tensor({0, 1, 1, 1, 1}, at::kLong), {"a", "b"}};
}

io::OrderedJson report_on(const nn::Classifier& model, const Judging& settings) {
  return report_of({model, lin_images(), settings, {}, device()});
}

struct RoundingLin : torch::nn::Module {
  at::Tensor forward(const at::Tensor& images) const { return lin((images * 255).round() / 255); }
  nn::Classifier lin = lin_model();
};

}  // namespace

TEST_CASE(
    "one run of a minimum-norm attack gives every radius, and a median that says what it counts") {
  const auto report =
      report_on(lin_model(), {"linf", {0.01, 0.07, 0.15, 0.3}, "fmn", {{"steps", 200}}});
  std::vector<int> counts;
  for (const auto& point : report["curve"]) counts.push_back(point["correct"]);
  CHECK(counts == std::vector{4, 3, 2, 1});
  const auto& distances = report["distances"];
  CHECK(distances["median"] == Approx((0.1 + 25.0 / 255) / 2).epsilon(0.01));
  CHECK(distances["median_of_correct"] == Approx((0.2 + 101.0 / 255) / 4).epsilon(0.01));
  CHECK_THAT(distances["median_counts"],
             has("all 5 samples: 0 for the 1 ") && has("infinity for the 0 "));

  const auto certain =
      linear_model(at::tensor({0.0, 0.0, 1.0, -1.0}).view({2, 2}), at::tensor({0.0, 1.5}));
  const auto unbroken = report_on(certain, {"l2", {0.5}, "ddn", {{"steps", 10}}});
  CHECK(unbroken["distances"]["median"].is_null());
  CHECK(unbroken["distances"]["unbroken"] == 4);
  CHECK(unbroken["robust_accuracy"] == 0.8);
  CHECK_THAT(unbroken["warnings"].dump(),
             has("no adversarial example was found at any distance for 4"));
}

TEST_CASE("a list of minimum-norm attacks keeps the least distance, in whichever order") {
  const auto median = [](const char* attacks, const Options& options) {
    return report_on(lin_model(), {.norm = "l2",
                                   .radii = {0.5},
                                   .attack = attacks,
                                   .options = options})["distances"]["median"]
        .get<double>();
  };
  const double good = median("fmn", {{"steps", "100"}});
  CHECK(median("ddn", {{"steps", "3"}}) > 2 * good);
  CHECK(median("fmn,ddn", {{"steps", "100"}, {"ddn.steps", "3"}}) == good);
  CHECK(median("ddn,fmn", {{"steps", "3"}, {"fmn.steps", "100"}}) == good);
}

TEST_CASE("such a list goes on from stored results, wherever it was stopped") {
  const Notices quiet;
  const eval::Job job{lin_model(), lin_images(), Judging{"l2", {0.5}, "fmn,ddn", {{"steps", 20}}},
                      {},          device(),     2};
  struct Impatient : Monitor {
    bool proceed() override { return --calls > 0; }
    int calls = 0;
  } monitor;
  monitor.calls = device().is_cpu() ? GENERATE(30, 70) : 6;
  eval::Evaluation stopped(job, dist::solo());
  REQUIRE(!stopped.run(monitor));
  eval::Evaluation resumed(job, dist::solo());
  REQUIRE(resumed.results().merge(stopped.results().tensors()));
  eval::Evaluation straight(job, dist::solo());
  Monitor patient;
  REQUIRE((resumed.run(patient) && straight.run(patient)));
  CHECK(summarise(resumed) == summarise(straight));
  CHECK(resumed.results().steps().sum().item<int64_t>() <
        straight.results().steps().sum().item<int64_t>());
}

TEST_CASE("RayS breaks a model whose gradient is zero, after the gradient attacks have failed") {
  const Judging settings{.radii = {0.12}, .attack = "fgsm,rays", .options = {{"steps", "200"}}};
  const auto report = report_on(std::make_shared<RoundingLin>(), settings);
  const auto& stages = report["curve"][0]["attacks"];
  CHECK(stages[0]["correct"] == 4);
  CHECK(stages[1]["correct"] == 2);
  CHECK(!report.contains("distances"));
  CHECK_THAT(report["attack"], has("fgsm, then rays, not standard"));
  CHECK_THAT(report["warnings"].dump(), has("rays succeeded on 2 of 4"));
}

TEST_CASE(
    "a list of attacks refuses what none of them would heed, and L1's suite has its own runs") {
  const auto said = [](const Judging& settings, const eval::Diagnosis& model = {},
                       bool transfer = false) {
    return refusal([&] { eval::make_plan(settings, model, transfer); });
  };
  CHECK_THAT(said({.attack = "apgd-ce,mm3", .options = {{"step_size", 0.1}}}),
             has("would ignore attack.step_size"));
  CHECK_THAT(said({.attack = "apgd-ce,mm3", .options = {{"rays.steps", "5"}}}),
             has("would ignore attack.rays.steps"));
  CHECK_THAT(said({.attack = "mm3,mm3"}), has("twice"));
  CHECK_THAT(said({.attack = "mm3,"}), has("unknown attack ''"));
  CHECK_THAT(said({.attack = "fmn"}, {}, true), has("do not transfer"));
  CHECK_THAT(said({.attack = "fmn"}, {.randomised = true}), has("randomised"));
  CHECK(!eval::make_plan(Judging{.attack = "autoattack,rays"}, {}, false).standard);
  const auto plan = eval::make_plan(Judging{"l1", {12}}, {}, false);
  CHECK(plan.standard);
  CHECK(plan.stages.at(1).options.at("restarts") == 5);
  CHECK(plan.stages.at(2).options.at("targets") == 5);
  CHECK(plan.stages.at(3).options.at("targets") == 9);
}

}  // namespace temper::test
