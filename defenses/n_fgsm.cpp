#include <temper/defenses/n_fgsm.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::defenses {
namespace {

Threat times(double factor, const Threat& threat) {
  if (threat.ball().bounds_each_pixel() && factor * threat.eps() >= 1)
    refuse("n-fgsm's ", factor, " times eps would cover every image; lower its noise or step");
  return threat.with_eps(factor * threat.eps());
}

nn::Batch times(double factor, nn::Batch batch) {
  if (batch.radii.defined()) batch.radii = factor * batch.radii;
  return batch;
}

}  // namespace

NFgsm::NFgsm(const SharedAttack& attack, const Options& options)
    : options_(checked(options)),
      noise_(times(options.noise, attack->threat())),
      step_(times(options.step, attack->threat()), {.batch_norm = options.batch_norm}) {}

at::Tensor NFgsm::loss(const nn::Classifier& model, const nn::Batch& batch) {
  const auto key =
      batch.key ? *batch.key : nn::DrawKey{0, unkeyed_calls_++, at::arange(batch.size())};
  auto noisy = times(options_.step, batch);
  noisy.images = noise_.within(times(options_.noise, batch))
                     .random_point(batch.images, key.rng_key(kernels::Purpose::start), key.samples);
  return nn::cross_entropy(model(step_(model, noisy)), batch).mean();
}

const bool kNFgsmAdded =
    defenses().add<NFgsm>("n-fgsm", "strong noise and one FGSM step (de Jorge et al., 2022)");

}  // namespace temper::defenses
