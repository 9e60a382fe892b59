// Trains with and without an attack on images in memory, and compares the two. It writes nothing.
#include <temper/engine/evaluate.h>
#include <temper/engine/train.h>

#include <ATen/ATen.h>

#include <iostream>

using namespace temper;

/// The class decides the brightness of the upper half, and also a faint pattern in the lower half.
data::Dataset made_up_images(int64_t count) {
  const auto labels = at::arange(count) % 2;
  const auto sign = (2 * labels - 1).view({-1, 1, 1, 1});
  const auto upper = 0.5 + 0.2 * sign + 0.15 * at::randn({count, 1, 1, 1});
  const auto lower = 0.5 + 0.04 * sign + 0.01 * at::randn({count, 1, 4, 8});
  return {at::cat({upper.expand_as(lower), lower}, 2).clamp(0, 1), labels, {"dark", "light"}};
}

int main() try {
  at::manual_seed(0);
  const auto training_set = made_up_images(600);
  const auto test_set = made_up_images(200);

  std::vector<engine::Report> reports;
  for (const char* defense : {"standard", "pgd-at"}) {
    const auto recipe = engine::parse_recipe(R"(
        model.arch = "small-cnn-4"
        data = {batch_size = 30, crop = 0}
        threat.eps = 0.08
        optimizer = {epochs = 10, lr = 0.05})",
                                             "the example", {{"defense.name", defense}});
    auto model = engine::train(recipe, {.train = training_set}).last.value();
    model.path = defense;  // its name in the table

    const engine::EvalOptions options{.threats = {Threat::linf(0.08)},
                                      .attacks = {{"pgd", {{"steps", 20}}}}};
    reports.push_back(engine::evaluate(model, test_set, options));
    std::cout << defense << ": " << reports.back().robust.back().correct << " of 200 are robust\n";
  }
  std::cout << engine::compare(reports).as(report::Format::markdown);
} catch (const std::exception& error) {
  std::cerr << message_of(error) << "\n";
  return 1;
}
