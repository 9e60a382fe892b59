#include <temper/attacks/smoothing.h>
#include <temper/defenses/gaussian_noise.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::defenses {

at::Tensor GaussianNoise::loss(const nn::Classifier& model, const nn::Batch& batch) {
  return mean_cross_entropy(noisy_logits(model, keyed(batch), 1), batch).mean();
}

nn::Batch GaussianNoise::keyed(nn::Batch batch) {
  if (!batch.key) batch.key = nn::DrawKey{0, unkeyed_calls_++, at::arange(batch.size())};
  return batch;
}

at::Tensor GaussianNoise::noisy_logits(const nn::Classifier& model, const nn::Batch& batch,
                                       int64_t copies) const {
  return model(attacks::noisy_copies(batch.images, sigma_, batch.key.value(), copies))
      .unflatten(0, {copies, batch.size()});
}

at::Tensor GaussianNoise::mean_cross_entropy(const at::Tensor& logits, const nn::Batch& batch) {
  std::vector<at::Tensor> losses;
  for (const auto& copy : logits.unbind()) losses.push_back(nn::cross_entropy(copy, batch));
  return at::stack(losses).mean(0);
}

const bool kGaussianNoiseAdded = defenses().add<GaussianNoise>(
    "gaussian-noise", "training under noise, for smoothing (Cohen et al., 2019)");

}  // namespace temper::defenses
