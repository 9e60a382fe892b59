#include <temper/attacks/sigma_zero.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kSigmaZeroAdded =
    attacks().add<SigmaZero>("sigma-zero", "σ-zero, which minimises the L0 distance");

}  // namespace

SigmaZero::SigmaZero(const Threat& threat, const Options& options)
    : MinimumNormAttack(threat, options, checked(options).steps), steps_(options.steps) {
  threat.order("sigma-zero", {0});
}

SigmaZeroState SigmaZero::begin(const Slots& slots, const Run& /*run*/,
                                const Search& /*search*/) const {
  const auto& clean = slots.batch.images;
  const auto zeros = at::zeros_like(clean).flatten(1);
  return {NearestExample::none(clean), clean, at::full({clean.size(0), 1}, 0.3, clean.options()),
          zeros, zeros};
}

SigmaZero::Trial SigmaZero::iterate(SigmaZeroState& state, const Slots& slots,
                                    const Search& search) const {
  constexpr double kSigma = 0.001;
  const auto clean = slots.batch.images.flatten(1);
  const auto here = search.model.loss_and_grad(state.point, Margin{}, slots.batch, {});
  auto [trial, adversarial, distance] =
      observe(state, here.point, here.logits, goal_met(here.logits, slots.batch), slots);

  // The gradient of mean(δ² / (δ² + σ)), less the margin's while the goal is not met.
  const auto offset = here.point.flatten(1) - clean;
  const auto of_margin = here.gradient.flatten(1);
  const auto gradient =
      (offset * (2 * kSigma / static_cast<double>(clean.size(1))))
          .div_(offset.square().add_(kSigma).square_())
          .addcmul_(of_margin.nan_to_num(0, 0, 0), adversarial.to(clean.dtype()) - 1);
  const auto scaled = gradient / gradient.abs().amax(1, true).clamp_min(1e-12);
  const auto rate = on_cosine(1, 0.1, slots.iteration, steps_, clean.scalar_type());
  const auto moved =
      here.point.flatten(1)
          .addcmul(adam_direction(scaled, state.mean, state.mean_square, slots.iteration), rate, -1)
          .clamp_(0, 1);
  state.threshold = (state.threshold + 0.01 * at::where(adversarial, rate, -rate)).clamp_(0, 1);
  state.point =
      in_box(at::where((moved - clean).abs_() < state.threshold, clean, moved), slots.batch);
  trial.bad_gradient = kernels::is_bad_gradient(of_margin);
  return trial;
}

}  // namespace temper::attacks
