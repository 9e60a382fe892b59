#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("each architecture gives PyTorch's logits for the same keys and weights") {
  const std::string arch = GENERATE("resnet-18-4", "preact-resnet-18-4", "wrn-16-2", "small-cnn");
  const auto pytorch = io::read_safetensors(source("tests/fixtures/pytorch.safetensors")).tensors;
  const auto model = keyed_model({arch, 5, 3, 18, 18}, at::kDouble);
  model->eval();
  CHECK(relative_error(model->forward(uniform(1000, {3, 3, 18, 18}, at::kDouble)),
                       pytorch.at(arch + " logits")) < 1e-12);
}

TEST_CASE("the usual networks have their published numbers of weights") {
  const auto weights = [](const char* arch) {
    int64_t count = 0;
    for (const auto& parameter : nn::make_model({arch})->parameters()) count += parameter.numel();
    return count;
  };
  CHECK(weights("ResNet18") == 11'173'962);
  CHECK(weights("preact-resnet-18") == 11'172'170);
  CHECK(weights("resnet-50") == 23'520'842);
  CHECK(weights("WRN_28_10") == 36'479'194);
}

TEST_CASE("the MNIST networks begin as their papers' do") {
  const auto madry = nn::make_model({"madry-cnn", 10, 1, 28, 28})->state();
  CHECK(madry.at("fc1.weight").abs().max().item<float>() < 0.2001);
  CHECK(std::abs(madry.at("fc1.weight").std().item<float>() - 0.08796) < 1e-3);
  CHECK(madry.at("conv2.bias").eq(0.1F).all().item<bool>());

  const auto trades = nn::make_model({"trades-cnn", 10, 1, 28, 28});
  const auto images = at::rand({2, 1, 28, 28});
  CHECK_FALSE(trades->forward(images).any().item<bool>());
  trades->state().at("classifier.fc3.weight").detach().fill_(1);
  CHECK_FALSE(trades->forward(images).equal(trades->forward(images)));
  trades->eval();
  CHECK(trades->forward(images).equal(trades->forward(images)));
}

TEST_CASE("normalisation is part of the model") {
  const auto plain = keyed_model({"small-cnn-2", 4, 2, 5, 7});
  const auto normalising = keyed_model({"small-cnn-2", 4, 2, 5, 7, {{0.5, 0.25}, {0.5}}});
  const auto images = uniform(1, {3, 2, 5, 7});
  const auto mean = at::tensor({0.5F, 0.25F}).view({2, 1, 1}).to(device());
  CHECK(normalising->forward(images).equal(plain->forward((images - mean) * 2)));
}

TEST_CASE("an impossible architecture is refused with the way out") {
  const auto making = [](const char* arch) { return refusal([&] { nn::make_model({arch}); }); };
  CHECK_THAT(making("wrn-30-10"), has("6n+4"));
  CHECK_THAT(making("resnet-19"), has("8n+2"));
  CHECK_THAT(making("resnt-18"), has("did you mean 'resnet'"));
  CHECK_THAT(making("wrn-28-99999"), has("limit"));
}

}  // namespace temper::test
