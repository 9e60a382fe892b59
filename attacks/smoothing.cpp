#include <temper/attacks/smoothing.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// Each copy carries an equal share of its sample's loss.
struct SmoothedCrossEntropy final : Objective {
  explicit SmoothedCrossEntropy(int64_t copies) : copies(copies) {}

  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& /*clean_logits*/) const override {
    const auto of_label = logits.log_softmax(1).gather(1, batch.labels.unsqueeze(1));
    return -of_label.view({copies, -1}).logsumexp(0).repeat(copies) / copies;
  }

  int64_t copies;
};

}  // namespace

at::Tensor noisy_copies(const at::Tensor& images, double sigma, const nn::DrawKey& key,
                        int64_t copies, int64_t first) {
  constexpr int64_t kSequencesOfASample = int64_t{1} << 32;
  const auto samples = key.samples.to(images.device());
  const auto draws = at::arange(first, first + copies, samples.options()).unsqueeze(1);
  const auto sequences = (draws + kSequencesOfASample * samples).flatten();
  auto sizes = images.sizes().vec();
  sizes[0] *= copies;
  auto noisy = keyed_noise(kernels::Distribution::normal, key.rng_key(kernels::Purpose::smoothing),
                           sequences, sizes, images.options());
  noisy.unflatten(0, {copies, images.size(0)}).mul_(sigma).add_(images.detach());
  return noisy;
}

void SmoothedPgdOptions::visit(Fields& field) {
  field("steps", steps, "gradient steps from the clean image").at_least(1).at_most(1e6);
  field("step_size", step_size, "the length of a step; by default 2 eps / steps").above(0);
  field("copies", copies, "noisy copies of each image in a step").at_least(1).at_most(1e4);
  field("redraws", redraws, "whether each step has new noise");
}

SmoothedPgd::SmoothedPgd(const Threat& threat, double sigma, const SmoothedPgdOptions& options)
    : Attack(threat, {}, 0), sigma_(sigma), options_(checked(options)) {
  if (!options_.step_size)
    options_.step_size = 2 * threat.eps() / static_cast<double>(options.steps);
}

kernels::StepResult SmoothedPgd::search(const AttackedModel& attacked, const nn::Batch& batch,
                                        const Objective& /*objective*/, kernels::RngKey rng,
                                        const at::Tensor& samples) const {
  const auto& [steps, step_size, copies, redraws] = options_;
  const auto key = batch.key.value_or(nn::DrawKey{rng.key(), 0, samples});
  const nn::Batch repeated{.labels = batch.labels.repeat(copies)};
  const auto allowed = threat().within(batch);
  kernels::StepResult found{batch.images, at::zeros_like(batch.labels, at::kBool)};
  for (int64_t step = 0; step < steps; ++step) {
    const auto noisy = noisy_copies(found.point, sigma_, key, copies, redraws ? step * copies : 0);
    const auto gradient =
        attacked.loss_and_grad(noisy, SmoothedCrossEntropy(copies), repeated, {}).gradient;
    const auto next = allowed.step(batch.images, found.point,
                                   gradient.unflatten(0, {copies, -1}).sum(0), step_size.value());
    found = {next.point, found.bad_gradient | next.bad_gradient};
  }
  return found;
}

}  // namespace temper::attacks
