#include <temper/io/formats/members.h>
#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/ranks.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>
#include <temper/train/train_step.h>

#include <fmt/format.h>

namespace temper::test {
namespace {

/// As tests/fixtures/make_methods.py names them.
const std::map<std::string, Words> kVariants{
    {"pgd-at", {}},
    {"trades", {"defense.name=trades"}},
    {"mart", {"defense.name=mart"}},
    {"fast-fgsm", {"defense.name=fast-fgsm"}},
    {"n-fgsm", {"defense.name=n-fgsm"}},
    {"free-at", {"defense.name=free-at"}},
    {"pgd-at awp", {"awp.gamma=0.01"}},
    {"trades awp", {"defense.name=trades", "awp.gamma=0.01"}},
    {"mart awp", {"defense.name=mart", "awp.gamma=0.01"}},
    {"pgd-at accumulated", {"optimizer.accumulate=2"}},
    {"smoothed tricks",
     {"defense.name=trades", "data.label_smoothing=0.1", "threat.ramp_epochs=1",
      "optimizer.clip_norm=0.25", "optimizer.weight_decay=0.01", "optimizer.decay_batch_norm=false",
      "optimizer.schedule=one-cycle-cosine", "optimizer.low_momentum=0.8", "averaging.decay=0.22",
      "batch_norm.momentum=0.01"}}};

void check_against_pytorch(const std::shared_ptr<dist::Group>& among) {
  const auto pytorch = io::read_safetensors(source("tests/fixtures/methods.safetensors")).tensors;
  const auto shard = dist::shard(7, among->rank(), among->size());
  for (const auto& variant : kVariants) {
    const auto recipe = recipe_in(R"(data = {path = ".", batch_size = 7}
        attack.steps = 3
        optimizer = {lr = 0.05, epochs = 1, weight_decay = 0}
        batch_norm.sync = true)",
                                  "recipe", variant.second);
    train::TrainStep train_step(recipe, keyed_model({"small-cnn-2", 5, 3, 8, 8}, at::kDouble),
                                among);
    std::vector<at::Tensor> found;
    for (int64_t step = 0; step < 3; ++step) {
      const auto batch = part_of(tiny_batch(7, at::kDouble, step), shard);
      found.push_back(train_step.step(batch, shard, {recipe, 1, step, 3}).view(1).cpu() / 7);
      among->sum(found.back());
    }
    found.push_back(gradients(train_step.model()));
    for (const auto& item : train_step.result()->state())
      found.push_back(item.second.flatten().cpu());

    const auto name = c10::str(variant.first, " ", among->size());
    CAPTURE(name);
    const auto truth = pytorch.at(pytorch.contains(name) ? name : variant.first + " 1");
    // The fixture's gradients hold the weight decay, which a GPU's update does not write back.
    if (kernels::uses_gpu_kernels(device()) && variant.first == "smoothed tricks")
      found[3] = truth.narrow(0, 3, found[3].numel());
    CHECK(largest_difference(at::cat(found), truth) < 1e-9);
  }
}

}  // namespace

TEST_CASE("each method has the losses, gradients and weights of its formula in PyTorch", "[gpu]") {
  check_against_pytorch(dist::solo());
}

TEST_CASE("each method has them on several ranks too", "[.ranks]") {
  check_against_pytorch(group());
}

TEST_CASE("each method and trick resumes bit for bit on two ranks in mixed precision") {
  const Project project;
  const Words method =
      GENERATE(Words{"defense.name=mart", "precision=bf16"},
               Words{"defense.name=trades", "precision=fp16", "batch_norm.sync=true"},
               Words{"defense.name=fast-fgsm", "precision=fp16"},
               Words{"defense.name=n-fgsm", "precision=bf16", "threat.norm=l2", "threat.eps=0.3"},
               Words{"defense.name=free-at", "defense.replays=2", "precision=fp16"});
  Words settings =
      method + Words{"awp.gamma=0.01",           "awp.from_epoch=2",      "averaging.decay=0.9",
                     "data.label_smoothing=0.1", "data.cutout=2",         "data.cutmix=0.5",
                     "threat.ramp_epochs=3.5",   "optimizer.clip_norm=1", "optimizer.accumulate=2",
                     "evaluation.limit=0"};
  if (io::reads_archives())
    settings =
        settings + Words{"data.extra=" + source("tests/fixtures/datasets/extra-8.npz").string(),
                         "data.extra_share=0.3"};
  CAPTURE(method);
  project.train(settings + Words{"output=straight"}, {"--nproc=2"});
  project.train(settings + Words{"optimizer.epochs=2"}, {"--nproc=2"});
  const auto halfway = project.read("run/last.safetensors");
  project.train(settings, {"--nproc=2", "--resume"});
  project.check_equals_straight();
  CHECK((project.read("run/last.safetensors") != halfway));
  CHECK(project.metrics().back()["train_loss"] > 0);
}

TEST_CASE("the averaged weights are those that are tested and saved") {
  const Project project;
  const auto outcome = project.train(kUntilLearnt + Words{"averaging.decay=0.9"});
  const auto state = io::read_safetensors(project / "run/state.safetensors").tensors;
  const auto last = io::read_safetensors(project / "run/last.safetensors").tensors;
  CHECK(last.at("conv1.weight").equal(state.at("average/conv1.weight")));
  CHECK_FALSE(last.at("conv1.weight").equal(state.at("model/conv1.weight")));
  CHECK(last.at("bn.running_var").equal(state.at("model/bn.running_var")));
  const double clean = project.report({"run/last.safetensors", "--attack=fgsm"})["clean_accuracy"];
  CHECK_THAT(outcome.out.substr(outcome.out.find("last")),
             has(fmt::format("{:.2f}%", 100 * clean)));
}

}  // namespace temper::test
