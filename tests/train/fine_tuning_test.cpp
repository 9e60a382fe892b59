#include <temper/io/pytorch/program_model.h>
#include <temper/io/weights.h>
#include <temper/nn/behaviour.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/ranks.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>
#include <temper/train/train_step.h>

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

std::shared_ptr<nn::Model> with_own_graph(const std::string& file, int64_t channels,
                                          bool as_in_format_1 = false) {
  const auto bytes = io::read_file(source("tests/fixtures") / file);
  auto spec = io::with_program({"", 5, channels, 6, 6}, bytes, io::model_kind(bytes, file),
                               at::TensorOptions(device()).dtype(at::kDouble));
  if (as_in_format_1) spec.options.clear();
  return nn::make_model(spec);
}

/// The built-in model is held to PyTorch's steps elsewhere.
void check_trains_as_built_in(const std::shared_ptr<dist::Group>& among) {
  const auto program =
      with_own_graph(GENERATE("checkpoints/scripted.pt", "checkpoints/exported-training.pt2"), 3);
  const bool frozen = GENERATE(false, true);
  const auto recipe = recipe_in(
      "data.path = '.'\nattack.steps = 2\noptimizer = {weight_decay = 0.1, decay_batch_norm = "
      "false}\nbatch_norm.momentum = 0.3",
      "recipe", {GENERATE("batch_norm.sync=false", "batch_norm.sync=true")});
  const auto built_in = keyed_model({"small-cnn-2", 5, 3, 6, 6}, at::kDouble);
  const auto in_program = [&](const std::string& key) { return program->state().at(key); };
  for (const auto& [key, tensor] : built_in->state())
    tensor.detach().copy_(in_program(key).detach());
  const auto first_mean = in_program("bn1.running_mean").clone();

  for (const auto& model : {program, built_in}) {
    train::TrainStep train_step(recipe, model, among);
    nn::freeze_batch_norm(*model, frozen);
    for (const int64_t size : {6, 1, 4}) {  // with one sample, the other ranks have none
      auto batch = tiny_batch(size, at::kDouble, size);
      batch.images = uniform(size, {size, 3, 6, 6}, at::kDouble);
      const auto shard = dist::shard(size, among->rank(), among->size());
      train_step.step(part_of(batch, shard), shard, 1);
    }
  }
  CHECK(in_program("bn1.running_mean").equal(first_mean) == frozen);
  for (const auto& [key, tensor] : built_in->state()) {
    CAPTURE(key, frozen);
    CHECK(largest_difference(in_program(key), tensor) < 1e-9);
  }
}

}  // namespace

TEST_CASE("TorchScript and an export in train mode train as the same C++ module does") {
  check_trains_as_built_in(dist::solo());
}

TEST_CASE("they do so on several ranks too", "[.ranks]") { check_trains_as_built_in(group()); }

TEST_CASE("an export's dropout is on in train mode alone") {
  const auto model = with_own_graph("exports/dropout.pt2", 1);
  const auto images = at::linspace(0, 1, 108, at::kDouble).view({3, 1, 6, 6}).to(device());
  CHECK(nn::behaviour_of(model, images, true).is_random);
  model->eval();
  const auto pytorch = io::read_safetensors(source("tests/fixtures/exports/dropout.safetensors"));
  CHECK(largest_difference(model->forward(images), pytorch.tensors.at("logits")) < 1e-5);
}

TEST_CASE("a program that was stored without the key train_mode stays in eval mode") {
  const auto images = uniform(1, {3, 3, 6, 6}, at::kDouble);
  const bool old = GENERATE(false, true);
  CHECK(nn::behaviour_of(with_own_graph("checkpoints/scripted.pt", 3, old), images, true)
            .moves_statistics == !old);
}

TEST_CASE("a file that cannot train as in PyTorch is named before the first step") {
  const auto rehearsed = [](const char* file, int64_t side) {
    return FineTuning(5, side).attempt({weights_in(file)}, {"--dry-run"});
  };

  const auto sound = rehearsed("exports/dropout.pt2", 6);
  CHECK(sound.exit_code == 0);
  CHECK_THAT(sound.err, !has("eval mode"));
  CHECK_THAT(rehearsed("checkpoints/traced-training.pt", 6).err, has("was traced in train mode"));
}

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
  content.metadata.erase("crc32");
  io::write_safetensors(project / "run/best.safetensors", content);
  CHECK_THAT(project.evaluate({"run"}).err, has("--trust"));
}

}  // namespace temper::test
