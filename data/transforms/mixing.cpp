#include <temper/data/transforms/random_box.h>
#include <temper/data/transforms/transform.h>

namespace temper::data {
namespace {

/// N×1, by Jöhnk's method: the first pair of uniform numbers whose powers sum to at most 1.
at::Tensor beta_draws(const nn::Batch& batch, double alpha) {
  constexpr int64_t kPairs = 128;  // at α = 2, all of them fail once in 10¹⁰
  const auto& key = batch.key.value();
  const auto uniform =
      keyed_noise(kernels::Distribution::uniform, key.rng_key(kernels::Purpose::mixup), key.samples,
                  {batch.size(), 2, kPairs}, batch.images.options());
  const auto logs = ((1 - uniform).log() / alpha).unbind(1);
  const auto first = (at::logaddexp(logs[0], logs[1]) <= 0).to(at::kByte).argmax(1, true);
  return (logs[0] - logs[1]).gather(1, first).sigmoid();
}

/// CutMix (Yun et al., 2019) takes a box of uniformly drawn area from a sample's partner. The
/// samples without a box get Mixup (Zhang et al., 2018), where the partner's share of every pixel
/// is drawn from Beta(α, α). Labels are mixed as the images are.
struct Mix final : Transform {
  struct Options {
    double cutmix = 0;
    double mixup = 1;
    void visit(Fields& field) {
      field("cutmix", cutmix, "the chance that CutMix pastes in a box from another image")
          .at_least(0)
          .at_most(1);
      field("mixup", mixup, "Mixup's alpha; 0 for none").at_least(0).at_most(2);
    }
  };

  Mix(int64_t classes, const Options& options) : classes(classes), options(options) {}

  nn::Batch operator()(nn::Batch batch, kernels::RngKey /*rng*/) const override {
    const auto partners = batch.images.roll(1, 0);
    const auto partner_labels = batch.labels.roll(1, 0);
    const auto draws = draws_for(batch, kernels::Purpose::cutmix);
    const auto side = draws[2].sqrt() * (draws[3] < options.cutmix);
    const auto taken = random_box(batch.images, draws, (side * batch.images.size(2)).floor(),
                                  (side * batch.images.size(3)).floor());
    auto share = taken.flatten(1).to(batch.images.dtype()).mean(1, /*keepdim=*/true);
    batch.images = at::where(taken, partners, batch.images);
    if (options.mixup > 0) {
      const auto blended = beta_draws(batch, options.mixup) * (draws[3] >= options.cutmix);
      batch.images = batch.images.lerp(partners, blended.view({-1, 1, 1, 1}));
      share += blended;
    }
    const auto each_class = at::arange(classes, batch.labels.options());
    batch.mixture = (1 - share) * (each_class == batch.labels.unsqueeze(1)) +
                    share * (each_class == partner_labels.unsqueeze(1));
    batch.labels = at::where(share.squeeze(1) > 0.5, partner_labels, batch.labels);
    return batch;
  }
  bool mixes() const override { return true; }
  bool capturable() const override { return true; }

  int64_t classes;
  Options options;
};

const bool kMixAdded = transforms().add<Mix>("mix", "CutMix and Mixup");

}  // namespace
}  // namespace temper::data
