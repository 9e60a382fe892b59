// An augmentation, which a recipe lists in data.augmentations.
#include <temper/data/transforms/transform.h>

#include <ATen/ATen.h>

namespace {

using namespace temper;

struct Brightness : data::Transform {
  struct Options {
    double most = 0.1;
    void visit(Fields& field) { field("most", most, "the largest shift").at_least(0).at_most(1); }
  };

  Brightness(int64_t /*classes*/, const Options& chosen) : options(chosen) {}

  nn::Batch operator()(nn::Batch batch, kernels::RngKey rng) const override {
    const auto draws = keyed_noise(kernels::Distribution::uniform, rng, batch.key.value().samples,
                                   {batch.size(), 1, 1, 1}, batch.images.options());
    batch.images = batch.images + options.most * (2 * draws - 1);
    return batch;
  }

  Options options;
};

const bool kBrightnessAdded =
    data::transforms().add<Brightness>("brightness", "a random shift of all values");

}  // namespace
