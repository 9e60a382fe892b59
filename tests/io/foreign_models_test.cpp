#include <temper/io/formats/safetensors.h>
#include <temper/io/open_model.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>

#include <torch/csrc/jit/api/module.h>

namespace temper::test {
namespace {

at::Tensor grey_images(int64_t count = 3) { return uniform(1, {count, 1, 6, 6}); }

io::Tensors with_prefix(const std::string& prefix, const io::Tensors& state) {
  io::Tensors renamed;
  for (const auto& [key, tensor] : state) renamed[prefix + key] = tensor;
  return renamed;
}

io::OpenedModel open_state(const io::Tensors& state, const std::string& pick = "") {
  const TempFolder folder;
  io::write_safetensors(folder / "weights", {state});
  return io::open_model(
      {.path = folder / "weights", .normalisation = nn::Normalisation{}, .pick = pick},
      grey_images());
}

/// TorchScript whose forward returns this expression of x.
nn::Classifier open_script(const std::string& expression,
                           const nn::Normalisation& normalisation = {}) {
  const TempFolder folder;
  torch::jit::Module script("Model");
  script.register_attribute("training", c10::BoolType::get(), false);
  script.define("def forward(self, x):\n  return " + expression + "\n");
  script.save((folder / "model.pt").string());
  return io::open_model(
             {.path = folder / "model.pt", .normalisation = normalisation, .trust = true},
             grey_images())
      .classifier;
}

}  // namespace

TEST_CASE("keys that are not the network's are skipped and named, unless they may normalise") {
  const auto model = keyed_model({"small-cnn-2", 5, 1, 6, 6});
  model->eval();
  auto state = with_prefix("model.", model->state());
  state["criterion.weight"] = at::ones(5);
  state["model.total_ops"] = at::zeros(1);
  const Notices notices;
  CHECK(largest_difference(open_state(state).classifier(grey_images()),
                           model->forward(grey_images())) < 1e-6);
  CHECK_THAT(notices.text(), has("criterion.weight") && has("total_ops"));

  const std::string normaliser = GENERATE("normalize.shift", "pixel_mean", "input_scale");
  state[normaliser] = at::ones(36);
  CHECK_THAT(refusal([&] { open_state(state); }), has(normaliser));
}

TEST_CASE("of two networks in one state dict the user picks one") {
  const auto teacher = keyed_model({"small-cnn-2", 5, 1, 6, 6});
  auto state = with_prefix("teacher.", teacher->state());
  state.merge(with_prefix("student.", nn::make_model({"small-cnn-4", 5, 1, 6, 6})->state()));
  CHECK_THAT(refusal([&] { open_state(state); }), has("--pick") && has("student, teacher"));
  CHECK(open_state(state, "teacher").spec.arch == "small-cnn-2");
}

TEST_CASE("a model is shown only batch sizes that it takes") {
  const auto model = open_script(GENERATE("x.mean(3, True).squeeze()", "x.view(4, 6, 6).mean(2)"));
  for (const int64_t count : {1, 4, 7})
    CHECK(largest_difference(model(grey_images(count)), grey_images(count).mean({1, 3})) < 1e-6);
}

TEST_CASE("a model that normalises its input itself is normalised once") {
  const auto applied = [](const char* expression, const nn::Normalisation& normalisation) {
    return open_script(expression, normalisation).preparation_id() != 0;
  };
  CHECK_FALSE(applied("((x - 0.5) / 0.2).flatten(1)", {{0.5}, {0.2}}));
  CHECK(applied("(x * 2).flatten(1)", {{0.5}, {0.2}}));
  CHECK_THAT(refusal([&] { applied("((x - 0.5) / 0.2).flatten(1)", {{0.4}, {0.2}}); }),
             has("normalises its input itself") && has("--no-normalize"));
}

TEST_CASE("an export from an older PyTorch is named for what it is") {
  const TempFolder folder;
  const auto file = folder.write(
      "old.pt2", "PK\3\4" + std::string(26, '\0') + "serialized_exported_program.json");
  CHECK_THAT(refusal([&] { io::open_model({file}, grey_images()); }),
             has("2.7 or earlier") && !has("cut short"));
}

TEST_CASE("each zoo entry has the epsilon that it was published at") {
  std::vector<std::string> others;
  for (const auto& entry : io::zoo()) {
    if (entry.eps == 0.031) others.push_back(entry.name);
  }
  CHECK(others.size() == 8);
  CHECK_THAT(join(others),
             has("Zhang2019Theoretically") && has("Huang2020Self") && has("Zhang2020Geometry"));
}

}  // namespace temper::test
