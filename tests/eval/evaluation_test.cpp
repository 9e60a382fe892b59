#include <temper/tests/support/in_process.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {
namespace {

/// Images on which LIN leads by 0.1, and breaks at 0.05.
eval::Job lin_job(const nn::Classifier& model, const Judging& settings, int64_t samples = 4) {
  const data::Dataset images{
      at::full({samples, 1, 1, 2}, 128, at::kByte), at::ones({samples}, at::kLong), {"a", "b"}};
  return {.model = model, .dataset = images, .settings = settings, .device = device()};
}

std::string warnings_in(const io::OrderedJson& report) { return report["warnings"].dump(); }

}  // namespace

TEST_CASE("LIN is robust at 0.04 and broken at 0.06 under the default suite") {
  const auto report = report_of(lin_job(lin_model(), {.radii = {0, 0.04, 0.06}}));
  CHECK(report["clean_accuracy"] == 1);
  CHECK(report["curve"][0]["accuracy"] == 1);
  CHECK(report["curve"][1]["accuracy"] == 1);
  CHECK(report["curve"][1]["attacks"].size() == 4);
  CHECK(report["robust_accuracy"] == 0);
  CHECK(report["standard"] == true);
  CHECK(report["warnings"].size() == 1);
  CHECK_THAT(warnings_in(report), has("the margin loss takes its place"));
}

TEST_CASE("a model whose gradients vanish, mislead or are absent is broken, and masking is named") {
  const auto rounded = [](const at::Tensor& x) { return lin_model()((x * 255).round() / 255); };
  const auto misleading = [](const at::Tensor& x) { return lin_model()(2 * x.detach() - x); };
  const auto detached = [](const at::Tensor& x) { return lin_model()(x.detach()); };
  const auto report = report_of(lin_job(
      GENERATE_REF(as<nn::Classifier>{}, rounded, misleading, detached), {.radii = {0.06}}, 8));
  CHECK(report["robust_accuracy"] == 0);
  CHECK_THAT(warnings_in(report), has("gradient masking is suspected"));
}

TEST_CASE("each sign of a weak attack is warned of") {
  const auto warnings = [](const nn::Classifier& model, const char* attack) {
    return warnings_in(report_of(lin_job(model, {.radii = {0.06}, .attack = attack}, 8)));
  };
  const auto flat = [](const at::Tensor& x) { return lin_model()(x.detach() + 0 * x); };
  CHECK_THAT(warnings(flat, "autoattack"), has("zero or NaN for 8 of 8") &&
                                               has("square succeeded") &&
                                               has("without a bound failed"));
  CHECK_THAT(warnings([](const at::Tensor& x) { return lin_model()(x).softmax(1); }, "pgd"),
             has("probabilities"));
  CHECK_THAT(warnings([](const at::Tensor& x) { return -lin_model()(x); }, "pgd"),
             has("chance is 50.0%"));
  CHECK_THAT(warnings([](const at::Tensor& x) { return lin_model()(x) * NAN; }, "pgd"),
             has("NaN for 8 samples"));
  CHECK(warnings(lin_model(), "pgd") == "[]");
}

TEST_CASE("a randomised model is reported, and attacked with expectation over its randomness") {
  // The noise is small at the images, but swamps a single gradient.
  const nn::Classifier noisy([](const at::Tensor& x) {
    return lin_model()(x + (x - x.detach()) * at::randn_like(x) * 2 + 1e-3 * at::randn_like(x));
  });
  const auto report = report_of(lin_job(noisy, {.radii = {0.04, 0.06}}));
  CHECK_THAT(warnings_in(report), has("randomised"));
  CHECK_THAT(report["attack"].dump(), has("randomised"));
  CHECK(report["curve"][0]["accuracy"] == 1);
  CHECK(report["curve"][0]["attacks"][1]["options"]["eot"] == 20);
  CHECK(report["robust_accuracy"] == 0);

  const auto survivors = [&](const char* attack) {
    return report_of(lin_job(noisy, {.radii = {0.06}, .attack = attack}, 100))["robust_accuracy"]
        .get<double>();
  };
  CHECK(survivors("fgsm") < 0.15);  // one pass has both signs right less than half the time
}

TEST_CASE("a model whose output depends on the batch is refused") {
  const nn::Classifier coupled(
      [](const at::Tensor& x) { return lin_model()(x * x.mean(0).flip(2).cumsum(2)); });
  CHECK_THAT(refusal([&] { report_of(lin_job(coupled, {})); }),
             has("depends on the rest of the batch"));
}

TEST_CASE("a transfer attack is searched on one model and judged on the other") {
  auto job = lin_job(lin_model(), {.radii = {0.06}, .attack = "apgd-ce"});
  job.surrogate =
      linear_model(at::tensor({0.0, 0.0, 1.0, -1.0}).view({2, 2}), at::tensor({0.0, 0.01}));
  CHECK(report_of(job)["robust_accuracy"] == 0);
  job.surrogate =
      linear_model(at::tensor({0.0, 0.0, -1.0, 1.0}).view({2, 2}), at::tensor({0.0, 0.01}));
  CHECK(report_of(job)["robust_accuracy"] == 1);
}

TEST_CASE("Wilson's interval") {
  CHECK((eval::Figure{81, 263}.interval())[0] == Approx(0.2553).margin(1e-4));  // Newcombe (1998)
  CHECK((eval::Figure{81, 263}.interval())[1] == Approx(0.3662).margin(1e-4));
  CHECK((eval::Figure{0, 20}.interval())[1] == Approx(0.1611).margin(1e-4));
}

TEST_CASE("a randomised model's verdict is the majority of a stated number of draws") {
  // One pass in six is wrong, wherever the image is.
  const nn::Classifier flickering([](const at::Tensor& x) {
    return lin_model()(x) * at::where(at::rand({x.size(0), 1}, x.options()) < 1.0 / 6, -1, 1);
  });
  at::manual_seed(0);
  auto job = lin_job(flickering, {.radii = {0.01}, .attack = "fgsm"}, 100);
  const auto report = report_of(job);
  CHECK(report["draws"] == 21);
  CHECK(report["robust_accuracy"] > 0.97);
  CHECK_THAT(warnings_in(report), has("21 draws") && has("averaged over 20"));

  job.settings.draws = 1;
  job.settings.attack_options = {{"eot", "1"}};
  const auto single = report_of(job);
  CHECK(single["robust_accuracy"] < 0.9);
  CHECK_THAT(warnings_in(single), has("not averaged") && !has("averaged over"));

  const auto plan = eval::make_plan(Judging{.attack = "rand", .options = {{"eot", "3"}}},
                                    {.classes = 2, .randomised = true}, false);
  CHECK(plan.stages.back().options.at("eot") == 3);
  CHECK_THAT(join(plan.warnings), has("averaged over 3"));
}

TEST_CASE("dependence on the batch is refused whatever its cause") {
  const auto by_size = [](const at::Tensor& x) { return lin_model()(x) * x.size(0); };
  const auto by_predecessor = [](const at::Tensor& x) { return lin_model()(x).cumsum(0); };
  const auto random_too = [](const at::Tensor& x) {
    return lin_model()(x + 0.01 * at::randn_like(x)) * x.mean();
  };
  const auto model = GENERATE_REF(as<nn::Classifier>{}, by_size, by_predecessor, random_too);
  CHECK_THAT(refusal([&] { report_of(lin_job(model, {})); }),
             has("depends on the rest of the batch"));
}

TEST_CASE("a model that gives one class for all is not called robust without a word") {
  auto job = lin_job(lin_model(), {.radii = {0.01}, .attack = "fgsm"}, 20);
  job.dataset.labels.slice(0, 0, 2).zero_();
  CHECK_THAT(warnings_in(report_of(job)), has("the same class for every image"));
}

}  // namespace temper::test
