#include <temper/attacks/attack.h>
#include <temper/nn/losses.h>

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
  const auto found = perturb(model, batch, objective);
  return judge(threat_, batch, found, plain_logits(model, found.point));
}

void Attack::drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
                   const Objective& objective) const {
  int64_t taken = 0;
  for (auto batch = queue.take(batch_size); batch.size() > 0; batch = queue.take(batch_size)) {
    queue.finish(at::arange(batch.size()) + taken, run(model, batch, objective));
    queue.advance(0);
    taken += batch.size();
  }
}

nn::Batch Attack::admitted(nn::Batch batch) const {
  batch.check();
  threat_.check_fits(c10::multiply_integers(batch.images.sizes().slice(1)));
  const auto device = batch.images.device();
  for (auto* tensor : {&batch.images, &batch.labels, &batch.targets})
    *tensor = ordinary(*tensor, device);
  if (batch.key) batch.key->samples = ordinary(batch.key->samples, device);
  return batch;
}

kernels::Stream Attack::stream_for(const nn::Batch& batch) const {
  return batch.key ? batch.key->stream(kernels::Purpose::start) / seed_
                   : kernels::Stream(seed_) / kernels::Purpose::unkeyed / (*unkeyed_calls_)++;
}

kernels::Stepped Attack::perturb(const nn::Classifier& model, const nn::Batch& given,
                                 const Objective& objective) const {
  const c10::InferenceMode differentiable(false);
  const auto batch = admitted(given);
  if (threat_.eps() == 0 || batch.size() == 0) {
    return {batch.images.clone(), at::zeros_like(batch.labels, at::kBool)};
  }
  const auto samples =
      batch.key ? batch.key->samples : at::arange(batch.size(), batch.labels.options());
  return search(Victim(model, batch.images, access_), batch, objective, stream_for(batch), samples);
}

at::Tensor plain_logits(const nn::Classifier& model, const at::Tensor& images) {
  return Victim(model, images, {.fast_path = false}).plain_logits(images);
}

Result judge(const Threat& threat, const nn::Batch& batch, const kernels::Stepped& candidates,
             const at::Tensor& logits) {
  const auto& points = candidates.point;
  const auto clean = batch.images.detach();
  const auto met = goal_met(logits.to(batch.labels.device()), batch).to(points.device());
  return {points, threat.allows(clean, points) & met, threat.distance(clean, points),
          candidates.stalled, nn::predict(logits)};
}

at::Tensor confirm(const nn::Classifier& model, const Threat& threat, const nn::Batch& batch,
                   const at::Tensor& candidates) {
  return judge(threat, batch, {candidates, {}}, plain_logits(model, candidates)).success;
}

Registry<Attack, Threat>& attacks() {
  static Registry<Attack, Threat> registry("attack");
  return registry;
}

}  // namespace temper::attacks
