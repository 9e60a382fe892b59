#include <temper/io/open_model.h>
#include <temper/io/pytorch/checkpoint.h>
#include <temper/io/pytorch/operations.h>
#include <temper/nn/fused/fast_path.h>
#include <temper/nn/guard.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <nlohmann/json.hpp>
#include <torch/csrc/autograd/autograd.h>

#include <random>

namespace temper::test {
namespace {

io::Path checkpoint(const std::string& name) { return source("tests/fixtures/checkpoints") / name; }

io::ModelRequest unnormalised(const io::Path& file) {
  return {.path = file, .normalisation = nn::Normalisation{}, .trust = true};
}

at::Tensor small_images() { return uniform(1000, {3, 3, 6, 6}); }

/// Of the network that every file in checkpoints/ holds.
at::Tensor small_logits(const at::Tensor& images = small_images()) {
  const auto model = keyed_model({"small-cnn-2", 5, 3, 6, 6});
  model->eval();
  return model->forward(images);
}

std::string fault_in(const io::ModelRequest& request) {
  return refusal([&] { io::open_model(request, small_images()); });
}

/// The gradient is that of the first image's first logit.
void check_computes(const nn::Classifier::Forward& model, const at::Tensor& images,
                    const io::Tensors& expected, const std::string& name) {
  const auto input = images.detach().requires_grad_();
  const auto logits = model(input);
  CHECK(largest_difference(logits, expected.at(name + " logits")) < 1e-4);
  CHECK(relative_error(torch::autograd::grad({logits[0][0]}, {input})[0][0].flatten(),
                       expected.at(name + " gradient").flatten()) < 1e-4);
}

}  // namespace

TEST_CASE("a checkpoint loads however PyTorch saved it, and runs nothing") {
  const std::string name = GENERATE("bare", "nested", "legacy", "half", "shared");
  CAPTURE(name);
  const auto opened = io::open_model(unnormalised(checkpoint(name + ".pt")), small_images());
  CHECK(opened.spec.arch == "small-cnn-2");
  CHECK(largest_difference(opened.classifier(small_images()), small_logits()) <
        (name == "half" ? 5e-3 : 1e-6));
  CHECK_FALSE(std::filesystem::exists("executed"));
}

TEST_CASE("of several sets of weights the user picks one") {
  auto request = unnormalised(checkpoint("two.pt"));
  CHECK_THAT(fault_in(request), has("--pick: best, last"));
  request.pick = "best";
  CHECK(largest_difference(io::open_model(request, small_images()).classifier(small_images()),
                           small_logits()) < 1e-6);
  request.pick = "ema";
  CHECK_THAT(fault_in(request), has("no set of weights 'ema'"));
}

TEST_CASE("normalisation that a checkpoint stores is used, and never contradicted") {
  const auto opened = io::open_model({checkpoint("normalised.pt")}, small_images());
  CHECK(largest_difference(opened.classifier(small_images()),
                           small_logits(small_images() * 4 - 2)) < 1e-5);
  CHECK_THAT(fault_in(unnormalised(checkpoint("normalised.pt"))),
             has("mean [0.5] and std [0.25]") && has("no normalisation"));
  CHECK_THAT(fault_in({checkpoint("bare.pt")}), has("--no-normalize"));
}

TEST_CASE("the authors' own classes give the same logits and gradients") {
  const std::string file = GENERATE("families", "cifar-families");
  const auto fixture = io::read_safetensors(checkpoint(file + ".safetensors"));
  REQUIRE(fixture.metadata.size() == (file == "families" ? 13 : 7));
  for (const auto& family : fixture.metadata) {
    const auto& name = family.first;
    CAPTURE(name);
    io::Tensors state;
    for (const auto& [key, sizes] :
         nlohmann::json::parse(family.second).get<std::map<std::string, std::vector<int64_t>>>()) {
      state[key] = at::empty(sizes);
    }
    fill_with_keyed_values(state);
    const TempFolder folder;
    io::write_safetensors(folder / "w", {state});
    auto request = unnormalised(folder / "w");
    if (name.starts_with("preact") || name.starts_with("cifar-resnet")) request.arch = name;
    if (std::isupper(name[0]) != 0) request = {.path = folder / "w", .zoo = name, .norm = "linf"};
    // In float64, where no ReLU opens on one side only.
    const auto images = uniform(1000, {1, 3, 32, 32}, at::kDouble);
    const auto opened = io::open_model(request, images);
    CHECK(opened.spec.arch == (opened.published ? opened.published->arch : name));
    check_computes(opened.classifier, images, fixture.tensors, name);
  }
}

TEST_CASE("the zoo has RobustBench's entries, and refuses a wrong file") {
  CHECK(io::zoo().size() == 169);
  for (const auto& entry : io::zoo()) {
    if (!entry.needs_python()) CHECK_NOTHROW(nn::models().find(nn::ModelSpec{entry.arch}.family()));
    // A name's entries are all opened in one way.
    CHECK(entry.needs_python() == io::zoo_entries(entry.name).front().needs_python());
    CHECK(entry.preprocess.empty() == (entry.classes < 1000));
  }
  CHECK_THAT(fault_in({.path = checkpoint("bare.pt"), .zoo = "Liu2023Comprehensive_Swin-B"}),
             has("python -m temper"));
  CHECK_THAT(fault_in({.path = "hf:timm/resnet18"}), has("python -m temper"));
  CHECK_THAT(fault_in({.path = checkpoint("bare.pt"), .zoo = "Bai2024MixedNUTS"}),
             has("needs two networks"));
  CHECK_THAT(fault_in({.path = checkpoint("bare.pt"), .zoo = "Wong2020Fast"}),
             has("not RobustBench's Wong2020Fast"));
  CHECK_THAT(fault_in({.path = checkpoint("bare.pt"), .zoo = "Wong2020"}),
             has("did you mean Wong2020Fast"));
}

TEST_CASE("exports of a ViT, a ConvNeXt and a MobileNet give PyTorch's logits and gradients",
          "[gpu]") {
  const std::string release = GENERATE("2.10", "2.16");
  const std::string name = GENERATE("vit", "convnext", "mobilenet");
  CAPTURE(release, name);
  const auto folder = source("tests/fixtures/exports");
  const auto expected = io::read_safetensors(folder / (release + ".safetensors")).tensors;
  const auto images = (expected.at("pixels") / 255).to(device());
  const auto model =
      io::open_model(unnormalised(folder / c10::str(name, "-", release, ".pt2")), images)
          .classifier;
  check_computes(model, images, expected, name);
  CHECK(largest_difference(model(images.slice(0, 2)), expected.at(name + " logits").slice(0, 2)) <
        1e-4);
  const nn::fused::FastPath fast(model, images);
  CHECK_THAT(fast.obstacle(), Catch::Matchers::Equals(""));
  check_computes(std::cref(fast), images, expected, name);
}

TEST_CASE("TorchScript and exports for one batch size take the fast path, behind a resize too") {
  const std::string name =
      GENERATE("scripted.pt", "traced.pt", "frozen.pt", "exported.pt2", "decomposed.pt2");
  CAPTURE(name);
  auto request = unnormalised(checkpoint(name));
  request.resize = {6, 6};
  request.normalisation = {{0.5}, {0.25}};
  const auto images = uniform(1, {5, 3, 4, 9});
  const auto model = io::open_model(request, images).classifier;
  const auto expected = small_logits(at::upsample_bilinear2d(images, {6, 6}, false) * 4 - 2);
  const nn::BnStateGuard guard(model);
  const nn::fused::FastPath fast(model, images);
  CHECK_THAT(fast.obstacle(), Catch::Matchers::Equals(""));
  CHECK(largest_difference(model(images), expected) < 1e-5);
  CHECK(largest_difference(fast(images), expected) < 1e-5);

  request.built_in = true;
  if (name != "frozen.pt") CHECK(io::open_model(request, images).spec.arch == "small-cnn-2");
}

TEST_CASE("a graph may call nothing with a side effect") {
  CHECK(io::harmless_operation("torch.ops.aten.relu_.default").schema().name() == "aten::relu_");
  for (const char* target :
       {"torch.ops.aten.from_file.default", "torch.ops.aten._print.default",
        "torch.ops.aten.set_.default", "torch.ops.aten.resize_.default",
        "torch.ops.aten.save.default", "torch.ops.c10d.barrier.default", "os.system"}) {
    CHECK_THAT(refusal([&] { io::harmless_operation(target); }), has(target));
  }
  CHECK(io::size_arithmetic("_operator.floordiv")({-7, 2}).toInt() == -4);
  CHECK_THAT(fault_in(unnormalised(checkpoint("exported-training.pt2"))), has("model.eval()"));
  CHECK_THAT(fault_in({checkpoint("scripted.pt")}), has("--trust"));
  CHECK_THAT(fault_in(unnormalised(source("tests/fixtures/exports/vit-2.10.pt2"))),
             has("exported for 3×32×32; --resize"));
}

TEST_CASE("a file that is no model is named for what it is") {
  const TempFolder folder;
  const auto fault_in_bytes = [&](std::string_view bytes) {
    return fault_in(unnormalised(folder.write("model.pt", bytes)));
  };
  CHECK_THAT(fault_in_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
             has("git lfs pull"));
  CHECK_THAT(fault_in_bytes("\n<!DOCTYPE html><html>Quota exceeded"), has("web page"));
  CHECK_THAT(fault_in_bytes(""), has("empty"));
  CHECK_THAT(fault_in_bytes(io::read_file(checkpoint("bare.pt")).substr(0, 3000)),
             has("cut short"));
  CHECK_THAT(fault_in_bytes(io::read_file(checkpoint("legacy.pt")).substr(0, 3000)),
             has("cut short"));
  CHECK_THAT(fault_in(unnormalised(checkpoint("module.pt"))),
             has("whole pickled module") && has("state_dict()"));
}

TEST_CASE("a damaged checkpoint is read or refused, and never crashes") {
  const auto whole = io::read_file(checkpoint("legacy.pt"));
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    auto bytes = whole;
    bytes[random() % 3000] = static_cast<char>(random());
    refused += refusal([&] { io::parse_checkpoint(bytes, "damaged"); }) == "accepted" ? 0 : 1;
  }
  CHECK(refused > 50);
}

}  // namespace temper::test
