#include <temper/attacks/pgd.h>
#include <temper/engine/open_model.h>
#include <temper/engine/train.h>
#include <temper/tests/support/in_process.h>
#include <temper/tests/support/process.h>

namespace temper::test {
namespace {

/// BatchNorm, dropout and a linear layer on bare tensors, with no torch::nn::Module.
struct BareTensors : nn::Network {
  at::Tensor forward(const at::Tensor& images) override {
    const auto normal =
        at::batch_norm(images.flatten(1), {}, {}, mean, variance, training[1], 0.1, 1e-5, false);
    nn::name_feature("normal", normal);
    return at::linear(at::dropout(normal, 0.1, training[0]), weight);
  }

  Submodules submodules() override {
    const auto layer = [this](const char* name, size_t i, const io::Tensors& parameters,
                              const io::Tensors& buffers) {
      return Submodule{name, [this, i] { return training[i]; },
                       [this, i](bool on) { training[i] = on; }, parameters, buffers};
    };
    return {layer("", 0, {{"weight", weight}}, {}),
            layer("norm", 1, {}, {{"running_mean", mean}, {"running_var", variance}})};
  }

  std::shared_ptr<Network> twin() const override { return std::make_shared<BareTensors>(); }

  std::array<bool, 2> training{true, true};
  at::Tensor weight = at::zeros({2, 16}, device());
  at::Tensor mean = at::zeros({16}, device());
  at::Tensor variance = at::ones({16}, device());
};

}  // namespace

TEST_CASE("a kind of model from outside the library trains, freezes, opens and evaluates") {
  const TempFolder folder;
  const auto network = std::make_shared<BareTensors>();
  const auto trained_with = [&](const Words& settings, const std::optional<io::Path>& output) {
    const auto recipe = recipe_in(
        "precision = 'fp32'\nautotune = false\ndata = {batch_size = 10, crop = 0}\nattack.steps = "
        "2\noptimizer = {epochs = 6, lr = 0.05}",
        "recipe", settings);
    return engine::train(recipe,
                         {.model = network, .train = dark_and_light(), .test = dark_and_light()},
                         {.device = device(), .folder = output});
  };
  CHECK(trained_with({"awp.gamma=0.01", "averaging.decay=0.5"}, folder / "run")
            .history.best_test.at(0)
            .robust >= 55);
  const auto model =
      engine::open_model({.path = folder / "run/last.safetensors", .network = network}, device())
          .model;
  CHECK(model->state().at("norm.running_mean").mean().item<double>() == Approx(0.49).margin(0.05));
  CHECK(robust_accuracies(model, dark_and_light(), {.radii = {0.03, 0.6}}) ==
        std::vector<double>{1, 0});
  CHECK_THAT(refusal([&] { engine::open_model({folder / "run"}); }), has("a program has given"));

  const auto frozen = trained_with({"batch_norm.frozen_epochs=[[1, 6]]"}, {}).last.value().model;
  CHECK_FALSE(frozen->state().at("norm.running_mean").any().item<bool>());
}

TEST_CASE("an attack guards such a model, and its intermediate outputs have names") {
  const auto network = std::make_shared<BareTensors>();
  const nn::Batch batch{uniform(1, {3, 1, 4, 4}), at::zeros({3}, at::kLong).to(device())};
  attacks::Pgd(Threat::linf(0.1), {.batch_norm = nn::Statistics::batch})(network, batch);
  CHECK((network->training[0] && network->training[1] && !network->mean.any().item<bool>()));

  network->training = {false, false};
  const auto features = nn::Classifier(network).features(batch.images);
  CHECK(largest_difference(features.at("normal"), batch.images.flatten(1)) < 1e-5);
  CHECK(features.at("penultimate").equal(features.at("normal")));
  CHECK(nn::Classifier(tiny_model()).features(tiny_batch(2).images).at("stage2").size(2) == 4);
}

}  // namespace temper::test
