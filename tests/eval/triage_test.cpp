#include <temper/engine/evaluate.h>
#include <temper/report/evaluation_report.h>
#include <temper/tests/support/in_process.h>
#include <temper/tests/support/project.h>

namespace temper::test {
namespace {

/// LIN breaks each sample at its radius in L∞, and at √2 times that in L2.
data::Dataset breaking_at(const at::Tensor& radii) {
  return {at::stack({0.4 + 2 * radii, at::full_like(radii, 0.5)}, 1).view({-1, 1, 1, 2}),
          at::ones({radii.numel()}, at::kLong)};
}

at::Tensor rising_radii() { return 0.0305 + at::arange(60, at::kFloat) / 500; }

engine::Report triage(const nn::Classifier& model, const data::Dataset& images,
                      engine::EvalOptions options, engine::Context context = {}) {
  const Notices quiet;
  if (options.attacks.empty()) options.attacks = {{"triage"}};
  context.device = device();
  return engine::evaluate(model, images, options, context);
}

struct StopsAfter final : Monitor {
  explicit StopsAfter(int64_t calls) : calls(calls) {}
  bool proceed() override { return --calls > 0; }
  int64_t calls;
};

/// Triage's choices for 1000 survivors, of which the first is the closest. `falls_to` has the
/// stage that would break a sample.
std::pair<eval::TriageRecord, std::vector<int64_t>> choices(
    const std::map<int64_t, double>& falls_to) {
  attacks::SampleResults results(1000);
  const auto closeness = std::make_shared<attacks::Closeness>();
  eval::Triage chooser(0, closeness);
  chooser.keep_in(results);
  chooser.closeness().copy_(1 - at::arange(1000) / 1000);
  std::vector<int64_t> attacked(4);
  const auto record =
      chooser.run(results, 0, [&](size_t first, size_t end, const at::Tensor& chosen) {
        for (const int64_t sample : values<int64_t>(chosen)) {
          auto& entry = results.entries()[sample];
          while (entry.broken == 0 && entry.stage >= static_cast<double>(first) &&
                 entry.stage < static_cast<double>(end)) {
            ++attacked[static_cast<size_t>(entry.stage)];
            const bool falls = falls_to.contains(sample) && falls_to.at(sample) == entry.stage;
            (falls ? entry.broken : entry.stage) += 1;
          }
        }
      });
  return {record, attacked};
}

TEST_CASE("triage finds a linear model's figure and closeness in both norms", "[gpu]") {
  const auto threat = GENERATE(Threat::linf(0.06), Threat::l2(0.06 * std::numbers::sqrt2));
  const auto report = triage(lin_model(), breaking_at(rising_radii()), {.threats = {threat}});
  CHECK(report.robust.back().correct == 45);
  CHECK(largest_difference(report.samples.closeness, (0.06 / rising_radii()).clamp_max(1)) < 1e-3);
  CHECK_FALSE(report.is_standard);
  CHECK_THAT(report.attack, has("not standard AutoAttack"));
  CHECK_THAT(engine::compare({&report, 1}).rows[0].back(), has("not standard AutoAttack"));
  const auto json = report::as_json(report)["curve"][0];
  CHECK(json["attacks"][0]["successes"] == 15);
  CHECK(json["attacks"][5]["attacked"] == 2);  // 0.06 / 0.95 lies beyond two more radii
  CHECK(json["triage"]["near_misses"] == 16);
  CHECK(json["triage"]["fallback"].is_null());
  CHECK(json["attacks"][9]["attacked"] == 8);
}

TEST_CASE("near misses go on in blocks while any falls, and masking or the audit means all") {
  CHECK(choices({}).first.near_misses == 20);
  CHECK(choices({}).second[3] == 10);
  const auto [record, attacked] = choices({{3, 0}, {39, 1}, {45, 1}, {999, 3}});
  CHECK(record.near_misses == 80);
  CHECK(record.fallback.empty());
  CHECK(attacked[0] < 90);

  const auto masked = choices({{3, 1}, {4, 1}, {25, 1}});
  CHECK(masked.first.near_misses == 40);
  CHECK_THAT(masked.first.fallback, has("square"));
  CHECK(masked.second[3] == 997);

  std::map<int64_t, double> far;
  for (int64_t sample = 500; sample < 1000; ++sample) far[sample] = 2;
  CHECK_THAT(choices(far).first.fallback, has("audit"));
  CHECK(choices(far).second == std::vector<int64_t>{1000, 1000, 1000, 500});
}

TEST_CASE("the audit finds what the gradients lead away from") {
  // Samples with wide margins have a cliff behind them.
  const nn::Classifier treacherous([](const at::Tensor& x) {
    const auto rows = x.flatten(1);
    const auto cliff = (rows.narrow(1, 0, 1) - 0.7).relu() * (0.49 - rows.narrow(1, 1, 1)).relu();
    return lin_model()(x) + at::cat({1e4 * cliff, 0 * cliff}, 1);
  });
  const auto images = breaking_at(at::cat({at::full({20}, 0.05), at::full({30}, 0.2)}));
  const auto report = triage(treacherous, images, {.threats = {Threat::linf(0.04)}});
  CHECK(report.robust[0].attacks[5].left->correct == 50);
  CHECK(report.robust[0].correct == 20);
  CHECK_THAT(report::results_text(report), has("Since the audit broke a sample"));
}

TEST_CASE("triage gives AutoAttack's figure on a model that rounds, saturates or is random") {
  const auto rounds = [](const at::Tensor& x) { return lin_model()((x * 255).round() / 255); };
  const auto saturates = [](const at::Tensor& x) { return lin_model()(x) * 1e4; };
  const auto random = [](const at::Tensor& x) { return lin_model()(x + 1e-3 * at::randn_like(x)); };
  const auto model = GENERATE_REF(as<nn::Classifier>{}, rounds, saturates, random);
  const auto images = breaking_at(at::tensor({0.03F, 0.04F, 0.08F, 0.1F}));
  const auto report = triage(model, images, {.threats = {Threat::linf(0.06)}});
  CHECK(report.robust[0].correct == 2);
  CHECK_THAT(report.attack, has("in place of triage"));
  CHECK_FALSE(report.samples.closeness.defined());
}

TEST_CASE("a gradient that vanishes only for later samples means AutoAttack on all") {
  const nn::Classifier flat_in_one_place([](const at::Tensor& x) {
    return lin_model()(at::where((x.narrow(3, 0, 1) - 0.81).abs() < 1e-4, x.detach() + 0 * x, x));
  });
  const auto images = breaking_at(at::cat({at::full({30}, 0.07), at::full({1}, 0.205)}));
  const auto report = triage(flat_in_one_place, images, {.threats = {Threat::linf(0.01)}});

  const auto& figure = report.robust[0];
  CHECK_THAT(figure.triage.value().fallback, has("zero or NaN"));
  CHECK(figure.attacks.back().attacked == 31);
}

TEST_CASE("among many classes, triage aims at an unlikely one that is near", "[gpu]") {
  // Class 29 has the lowest logit, and the others lead the second pixel away from it.
  const auto ranks = at::arange(30, at::TensorOptions(device()).dtype(at::kFloat));
  const auto weight = at::stack({0.3 * ranks, -0.01 * ranks}, 1);
  const auto bias = -0.25 * ranks;
  weight[29][1] = 400;
  bias[29] = -234;
  const data::Dataset images(at::full({2, 1, 1, 2}, 0.5), at::zeros({2}, at::kLong));
  const auto figure =
      triage(linear_model(weight, bias), images, {.threats = {Threat::linf(0.08)}}).robust[0];
  CHECK(figure.attacks[0].left->correct == 2);
  CHECK(figure.attacks[1].name == "triage-classes");
  CHECK(figure.attacks[1].left->correct == 0);
}

TEST_CASE("triage resumes to the same results wherever it has stopped") {
  const auto images = breaking_at(rising_radii());
  const engine::EvalOptions options{.threats = {Threat::linf(0.04), Threat::linf(0.06)},
                                    .batch_size = 40};
  const TempFolder folder;
  const auto straight = triage(lin_model(), images, options);
  int stops = 0;
  for (int64_t calls = 3;; calls *= 2) try {
      StopsAfter monitor(calls);
      triage(lin_model(), images, options,
             {.monitor = &monitor, .folder = folder / "e", .existing = engine::Existing::resume});
      break;
    } catch (const Stopped&) {
      ++stops;
    }
  CHECK(stops > 5);
  const auto resumed = engine::read_report(folder / "e");
  CHECK(report::as_json(resumed)["curve"] == report::as_json(straight)["curve"]);
  CHECK(resumed.samples.closeness.equal(straight.samples.closeness));
}

TEST_CASE("triage's results and passes do not depend on batch size or ranks") {
  const Project project;
  project.train(kUntilLearnt);
  const Words common{"run", "--precision=fp64", "--eps=0.08", "--attack=triage", "--limit=20"};
  const auto expected = project.report(common)["curve"];
  CHECK(expected[0]["correct"] > 0);
  CHECK(project.report(common + Words{"--batch-size=7", "--nproc=2"})["curve"] == expected);
  CHECK_THAT(project.read("eval/samples.csv"), has(",closeness\n"));
  CHECK_THAT(project.evaluate({"run", "--attack=triage", "--norm=l1"}).err,
             has("triage is not defined for the L1"));
}

TEST_CASE("a missed minimum ends the attacks, and its partial figure passes for no other") {
  const auto images = breaking_at(rising_radii());
  const TempFolder folder;
  engine::EvalOptions options{.threats = {Threat::linf(0.06)},
                              .attacks = {{GENERATE("autoattack", "triage")}},
                              .batch_size = 2,
                              .gate = {.min_robust = 0.9}};
  const engine::Context context{.folder = folder / "e", .existing = engine::Existing::resume};
  const auto partial = triage(lin_model(), images, options, context);
  CHECK((partial.robust[0].correct > 45 && partial.robust[0].correct < 54));
  CHECK(partial.passes < 1000);
  CHECK_FALSE(partial.is_standard);
  CHECK_THAT(join(partial.missed_thresholds), has("at most"));
  const auto stored = engine::read_report(folder / "e");
  CHECK(stored.samples.unfinished.equal(stored.samples.robust()));
  CHECK_THAT(refusal([&] { engine::compare({&stored, 1}); }), has("partial"));
  CHECK_THAT(refusal([&] { eval::Gate{.baseline = stored}.check_comparable(stored.of); }),
             has("partial"));

  options.batch_size = 60;
  options.gate.min_robust = 0.75;  // the figure itself
  const auto whole = triage(lin_model(), images, options, context);
  CHECK((whole.robust[0].correct == 45 && !whole.is_partial && whole.missed_thresholds.empty()));
}

TEST_CASE("a minimum for a union counts the samples that other norms have broken") {
  const auto report = triage(lin_model(), breaking_at(rising_radii()),
                             {.threats = {Threat::linf(0.06), Threat::l2(0.01)},
                              .attacks = {{"pgd"}},
                              .gate = {.min_robust = 0.8}});
  CHECK(report.is_partial);
  CHECK(report.parts[1].passes == 0);
  CHECK_THAT(report::results_text(report), has("at most"));
  CHECK_THAT(report::union_csv(report), has("\n59,1,1,,,\n"));
}

TEST_CASE("a partial evaluation gives no median distance") {
  const auto report = triage(lin_model(), breaking_at(rising_radii()),
                             {.threats = {Threat::linf(0.06)},
                              .attacks = {{"fmn", {{"steps", 50}}}},
                              .batch_size = 4,
                              .gate = {.min_robust = 0.9}});
  CHECK(report.is_partial);
  CHECK_FALSE(report.distances);
  CHECK(report.samples.distances[59].isnan().item<bool>());
}

}  // namespace
}  // namespace temper::test
