#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>
#include <temper/train/train_step.h>

namespace temper::test {

TEST_CASE("ten steps in float64 give PyTorch's losses, weights and running statistics") {
  const std::map<std::string, std::vector<std::string>> variants{
      {"standard sgd", {"defense.name=standard"}},
      {"pgd-at sgd", {"defense.name=pgd-at"}},
      {"trades sgd", {"defense.name=trades"}},
      {"standard nesterov", {"defense.name=standard", "optimizer.nesterov=true"}},
      {"standard adamw", {"defense.name=standard", "optimizer.name=adamw", "optimizer.lr=0.01"}}};
  const auto pytorch = io::read_safetensors(source("tests/fixtures/pytorch.safetensors")).tensors;
  for (const auto& variant : variants) {
    const auto& name = variant.first;
    CAPTURE(name);
    const auto recipe = recipe_in(R"(data.path = "."
        attack.step_size = "2/255"
        optimizer = {lr = 0.05, epochs = 1, schedule = "cosine"})",
                                  "recipe", variant.second);
    train::TrainStep train_step(recipe, keyed_model({"preact-resnet-18-2", 5}, at::kDouble),
                                dist::solo());
    std::vector<at::Tensor> losses;
    for (int64_t step = 0; step < 10; ++step) {
      auto batch = tiny_batch(8, at::kDouble, step);
      batch.images = uniform(1000 + step, {8, 3, 16, 16}, at::kDouble);
      losses.push_back(train_step.step(batch, {0, 8, 8}, recipe.schedule.factor(1, step, 10)) / 8);
    }
    std::vector<at::Tensor> state;
    for (const auto& item : train_step.model().state()) state.push_back(item.second.flatten());
    CHECK(largest_difference(at::stack(losses), pytorch.at(name + " losses")) < 1e-9);
    CHECK(largest_difference(at::cat(state), pytorch.at(name + " state")) < 1e-9);
  }
}

}  // namespace temper::test
