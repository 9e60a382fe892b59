#include <temper/io/weights.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

namespace temper::test {
namespace {

/// With grey 6×6 or 32×32 images, for the models in tests/fixtures.
struct FineTuning : Project {
  explicit FineTuning(int64_t classes, int64_t side = 6) {
    for (const std::string split : {"train", "t10k"}) {
      write("stripes/" + split + "-images-idx3-ubyte",
            idx_file(uniform(1, {2 * classes, side, side}).cpu() * 255));
      write("stripes/" + split + "-labels-idx1-ubyte", idx_file(at::arange(2 * classes) % classes));
    }
    write("base.toml", read("recipe.toml"));
    write("recipe.toml", R"(extends = "base.toml"
        data.validation = 0
        model = {arch = "", mean = 0.5, std = 0.5, trust = true}
        batch_norm.frozen_epochs = [[1, 9]])");
  }
};

std::string weights_in(const std::string& file) {
  return "model.weights=" + (source("tests/fixtures") / file).string();
}

}  // namespace

TEST_CASE("for another number of classes, only the last layer starts anew") {
  const FineTuning project(3);
  const auto outcome = project.train(
      {weights_in("checkpoints/nested.pt"), "optimizer.lr=1e-12", "optimizer.epochs=1"});
  CHECK_THAT(outcome.err, has("is for 5 classes and the data has 3"));
  const auto tuned = io::load_model(project / "run/last.safetensors").model->state();
  CHECK(tuned.at("fc2.weight").size(0) == 3);
  for (const auto& [key, tensor] : keyed_model({"small-cnn-2", 5, 3, 6, 6})->state()) {
    if (!key.starts_with("fc2") && tensor.is_floating_point())
      CHECK(largest_difference(tuned.at(key), tensor) < 1e-6);
  }
}

TEST_CASE("a model that brings its own graph is trained, resumed and evaluated") {
  const FineTuning project(5, 32);
  const Words start{weights_in(GENERATE("exports/mobilenet-2.16.pt2", "exports/vit-2.10.pt2"))};
  const Words ranks{"--nproc=2"};
  project.train(start + Words{"output=straight"}, ranks);
  project.train(start + Words{"optimizer.epochs=2"}, ranks);
  const auto halfway = project.read("run/last.safetensors");
  project.train(start, ranks + Words{"--resume"});
  project.check_equals_straight();
  CHECK((project.read("run/last.safetensors") != halfway));
  CHECK(project.report({"run", "--attack=fgsm"})["model"]["arch"] == "torch.export");
}

TEST_CASE("weights that come from TorchScript still need trust") {
  const FineTuning project(5);
  // Frozen, it has no weights by which a built-in architecture could be found.
  const auto frozen = project.attempt({weights_in("checkpoints/frozen.pt"), "model.channels=3"});
  CHECK(frozen.exit_code == 2);
  CHECK_THAT(frozen.err, has("no parameter to train"));

  project.train({weights_in("checkpoints/scripted.pt"), "optimizer.epochs=1"});
  auto content = io::read_safetensors(project / "run/best.safetensors");
  content.metadata["arch"] = "TorchScript";
  io::write_safetensors(project / "run/best.safetensors", content);
  CHECK_THAT(project.evaluate({"run"}).err, has("--trust"));
}

}  // namespace temper::test
