#include <temper/attacks/attack.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// Autograd cannot save a tensor that was made under InferenceMode.
at::Tensor ordinary(const at::Tensor& tensor, at::Device device) {
  if (!tensor.defined()) return tensor;
  return (tensor.is_inference() ? tensor.clone() : tensor).detach().to(device).contiguous();
}

}  // namespace

Attack::Attack(const Threat& threat, const Access& access, uint64_t seed)
    : threat_(threat),
      access_(access),
      seed_(seed),
      unkeyed_calls_(std::make_shared<std::atomic<uint64_t>>(0)) {}

at::Tensor Attack::operator()(const nn::Classifier& model, const nn::Batch& batch,
                              const Objective& objective) const {
  return perturb(model, batch, objective).point;
}

at::Tensor Attack::operator()(const nn::Classifier& model, const at::Tensor& images,
                              const at::Tensor& labels, const Objective& objective) const {
  return (*this)(model, nn::Batch{images, labels}, objective);
}

Result Attack::run(const nn::Classifier& model, const nn::Batch& batch,
                   const Objective& objective) const {
  const auto [adversarial, stalled] = perturb(model, batch, objective);
  return {adversarial, confirm(model, threat_, batch, adversarial),
          threat_.distance(batch.images.detach(), adversarial), stalled};
}

kernels::Stepped Attack::perturb(const nn::Classifier& model, nn::Batch batch,
                                 const Objective& objective) const {
  const c10::InferenceMode differentiable(false);
  batch.check();
  threat_.check_fits(c10::multiply_integers(batch.images.sizes().slice(1)));
  const auto device = batch.images.device();
  for (auto* tensor : {&batch.images, &batch.labels, &batch.targets})
    *tensor = ordinary(*tensor, device);
  if (threat_.eps() == 0 || batch.size() == 0) {
    return {batch.images.clone(), at::zeros_like(batch.labels, at::kBool)};
  }

  const auto stream =
      batch.key ? batch.key->stream(kernels::Purpose::start) / seed_
                : kernels::Stream(seed_) / kernels::Purpose::unkeyed / (*unkeyed_calls_)++;
  const auto samples = batch.key ? batch.key->samples : at::arange(batch.size());
  return search(Victim(model, batch.images, access_), batch, objective, stream, samples);
}

at::Tensor plain_logits(const nn::Classifier& model, const at::Tensor& images) {
  const nn::Autocast exact(images.device(), nn::Precision::fp32);
  return Victim(model, images, {.fast_path = false}).logits(images);
}

at::Tensor confirm(const nn::Classifier& model, const Threat& threat, const nn::Batch& batch,
                   const at::Tensor& candidates) {
  const auto logits = plain_logits(model, candidates).to(batch.labels.device());
  return threat.allows(batch.images, candidates) & goal_met(logits, batch).to(candidates.device());
}

Registry<Attack, Threat>& attacks() {
  static Registry<Attack, Threat> registry("attack");
  return registry;
}

}  // namespace temper::attacks
