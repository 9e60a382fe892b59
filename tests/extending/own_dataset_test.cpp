#include <temper/tests/support/in_process.h>

namespace temper::test {
namespace {

/// Makes each image when it is asked for.
struct Generated : data::ImageSet {
  at::Tensor labels() const override { return at::arange(60) % 2; }
  std::vector<std::string> class_names() const override { return {"dark", "light"}; }

  at::Tensor fetch(const at::Tensor& indices) const override {
    if (announced.defined() && announced.equal(indices)) ++foreseen;
    const auto noise = keyed_noise(kernels::Distribution::uniform, kernels::RngKey(1), indices,
                                   {indices.numel(), 1, 4, 4}, at::kFloat);
    return (indices.view({-1, 1, 1, 1}) % 2 * 150 + noise * 100).to(at::kByte);
  }
  void prefetch(const at::Tensor& indices) const override { announced = indices; }

  mutable at::Tensor announced;
  mutable int foreseen = 0;
};

}  // namespace

TEST_CASE("a dataset from outside the library trains and evaluates as its images in memory do") {
  const auto generated = std::make_shared<Generated>();
  const auto on_demand = data::Dataset::of(generated).with_channels(3);
  const auto in_memory = dark_and_light().with_channels(3);
  CHECK(on_demand.fingerprint() == in_memory.fingerprint());

  const auto model = keyed_model({"small-cnn-4", 2, 3, 4, 4});
  const auto other = keyed_model(model->spec());
  const std::vector<std::string> augmented{"data.crop=1", "data.flip=true", "data.cutmix=0.2"};
  CHECK(trained(model, on_demand, augmented).best_test.at(0).robust >= 55);
  trained(other, in_memory, augmented);
  CHECK(statistics(*model).equal(statistics(*other)));
  CHECK(generated->foreseen == 6 * 5);  // all batches but each epoch's first

  const Judging settings{.radii = {0.03, 0.3}, .attack = "fast"};
  CHECK(robust_accuracies(model, on_demand, settings) ==
        robust_accuracies(model, in_memory, settings));
}

}  // namespace temper::test
