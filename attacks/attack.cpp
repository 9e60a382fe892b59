#include <temper/attacks/attack.h>
#include <temper/attacks/memo.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// Autograd cannot save a tensor that was made under InferenceMode.
at::Tensor ordinary(const at::Tensor& tensor, at::Device device) {
  if (!tensor.defined()) return tensor;
  return (tensor.is_inference() ? tensor.clone() : tensor).detach().to(device).contiguous();
}

void check_radii(const nn::Batch& batch, const Threat& threat) {
  if (batch.size() == 0) return;
  const auto [least, most] = batch.radii.aminmax();
  threat.with_eps(least.item<double>());
  threat.with_eps(most.item<double>()).check_fits(batch.images[0].numel());
  if (threat.eps() == 0 && most.item<double>() > 0)
    refuse(
        "steps are in proportion to a sample's radius over the attack's eps, so that cannot be 0");
}

}  // namespace

Attack::Attack(const Threat& threat, const Access& access, uint64_t seed)
    : threat_(threat),
      access_(access),
      seed_(seed),
      unkeyed_calls_(std::make_shared<std::atomic<uint64_t>>(0)) {
  static std::atomic<uint64_t> objects = 0;
  identity_ = std::to_string(++objects);
}

void Attack::identify_by(const std::string& options) {
  identity_ = c10::str(typeid(*this).name(), " ", threat_.ball().name(), " ",
                       number_text(threat_.eps()), "\n", options);
}

at::Tensor Attack::operator()(const nn::Classifier& model, const nn::Batch& batch,
                              const Objective& objective) const {
  return perturb(model, batch, objective).point;
}

at::Tensor Attack::operator()(const nn::Classifier& model, const at::Tensor& images,
                              const at::Tensor& labels, const Objective& objective) const {
  return (*this)(model, nn::Batch{images, labels}, objective);
}

Result Attack::run(const nn::Classifier& model, const nn::Batch& batch, const Objective& objective,
                   const Progress& progress) const {
  auto result = search_and_judge(model, model, batch, objective, progress);
  if (!needs_gradient()) result.upper_bound = "an upper bound: the search used no gradients";
  return result;
}

Result Attack::transfer(const nn::Classifier& surrogate, const nn::Classifier& model,
                        const nn::Batch& batch, const Objective& objective,
                        const Progress& progress) const {
  auto result = search_and_judge(surrogate, model, batch, objective, progress);
  result.upper_bound = "an upper bound: the images were found on another model";
  return result;
}

Result Attack::search_and_judge(const nn::Classifier& searched, const nn::Classifier& judged,
                                const nn::Batch& batch, const Objective& objective,
                                const Progress& progress) const {
  Result effort;
  const auto found = perturb(searched, batch, objective, progress, &effort);
  auto result = judge(threat_, batch, found, plain_logits(judged, found.point));
  result.steps = effort.steps.to(found.point.device());
  result.passes = effort.passes.to(found.point.device()) + judged.draws();
  if (progress) progress(1);
  return result;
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
  if (!threat_.is_bounded() && !minimises_distance())
    refuse("this attack needs an epsilon; only a minimum-norm attack such as FMN does without");
  threat_.check_fits(c10::multiply_integers(batch.images.sizes().slice(1)));
  const auto device = batch.images.device();
  if (batch.mask.defined()) batch.mask = batch.mask.to(at::kBool).expand_as(batch.images);
  if (batch.radii.defined()) {
    if (!batch.trusted) check_radii(batch, threat_);
    batch.radii = threat_.within(batch).radii(batch.images);
  }
  for (auto* tensor : batch.columns()) *tensor = ordinary(*tensor, device);
  if (batch.start.defined()) batch.start = made_allowed(batch, batch.start);
  if (batch.key) batch.key->samples = ordinary(batch.key->samples, device);
  return batch;
}

kernels::RngKey Attack::rng_key_for(const nn::Batch& batch) const {
  return batch.key ? batch.key->rng_key(kernels::Purpose::start) / seed_
                   : kernels::RngKey(seed_) / kernels::Purpose::unkeyed / (*unkeyed_calls_)++;
}

kernels::StepResult Attack::perturb(const nn::Classifier& model, const nn::Batch& given,
                                    const Objective& objective, const Progress& progress,
                                    Result* effort) const {
  const c10::InferenceMode differentiable(false);
  const auto batch = admitted(given);
  if (effort) {
    effort->steps = at::zeros_like(batch.labels);
    effort->passes = at::zeros_like(batch.labels, at::kDouble);
  }
  if (threat_.eps() == 0 || batch.size() == 0) {
    return {batch.images.clone(), at::zeros_like(batch.labels, at::kBool)};
  }
  return Memo::recall(batch.images, [&] {
    const auto samples =
        batch.key ? batch.key->samples : at::arange(batch.size(), batch.labels.options());
    const AttackedModel attacked(model, batch.images, access_, progress);
    auto found = search(attacked, batch, objective, rng_key_for(batch), samples);
    if (effort) {
      effort->steps = attacked.steps();
      effort->passes = attacked.passes();
    }
    if (!found.point.defined() || found.point.sizes() != batch.images.sizes())
      refuse("the attack's search must return points of ", shape_text(batch.images.sizes()),
             ", like the images");
    if (!found.bad_gradient.defined()) found.bad_gradient = at::zeros_like(batch.labels, at::kBool);
    if (keeps_to_threat() && !batch.radii.defined() && !batch.mask.defined()) return found;
    found.point = made_allowed(batch, found.point);
    return found;
  });
}

at::Tensor Attack::made_allowed(const nn::Batch& batch, const at::Tensor& given) const {
  const auto points =
      at::where(given.isnan(), batch.images, given.detach()).to(batch.images.dtype());
  const auto narrowed = threat_.within(batch);
  return at::where(by_sample(narrowed.allows(batch.images, points), points), points,
                   narrowed.project(batch.images, points));
}

at::Tensor plain_logits(const nn::Classifier& model, const at::Tensor& images) {
  return AttackedModel(model, images, {.fast_path = false}).plain_logits(images);
}

Result judge(const Threat& threat, const nn::Batch& batch, const kernels::StepResult& candidates,
             const at::Tensor& logits) {
  const auto& points = candidates.point;
  const auto clean = batch.images.detach();
  const auto met = goal_met(logits.to(batch.labels.device()), batch).to(points.device());
  return {points, threat.within(batch).allows(clean, points) & met, threat.distance(clean, points),
          candidates.bad_gradient, nn::predict(logits)};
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
