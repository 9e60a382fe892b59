#include <temper/attacks/ddn.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kDdnAdded =
    attacks().add<Ddn>("ddn", "decoupled direction and norm, which minimises the L2 distance");

}  // namespace

void DdnOptions::visit(Fields& field) {
  visit_minimum_norm(field, steps, stop_at_success, fast_path);
  field("levels", levels, "round to this many pixel levels, such as 256; 0 for none")
      .at_least(0)
      .at_most(1 << 16);
}

Ddn::Ddn(const Threat& threat, const Options& options)
    : MinimumNormAttack(threat, options, checked(options).steps), options_(options) {
  threat.order("DDN", {2});
  if (options.levels == 1) refuse("DDN's levels is 1, but must be 0 or at least 2");
}

DdnState Ddn::begin(const Slots& slots, const Run& /*run*/, const Search& /*search*/) const {
  const auto& clean = slots.batch.images;
  return {NearestExample::none(clean), clean, at::ones({clean.size(0), 1}, clean.options())};
}

Ddn::Trial Ddn::iterate(DdnState& state, const Slots& slots, const Search& search) const {
  constexpr double kGamma = 0.05;
  const auto& ball = threat().ball();
  const auto clean = slots.batch.images.flatten(1);
  const auto here = search.model.loss_and_grad(state.point, CrossEntropy{}, slots.batch, {});
  auto [trial, adversarial, distance] =
      observe(state, here.point, here.logits, goal_met(here.logits, slots.batch), slots);
  state.radius =
      at::minimum(at::where(adversarial, state.radius * (1 - kGamma), state.radius * (1 + kGamma)),
                  ball.length(at::maximum(clean, 1 - clean)));

  const auto [direction, bad_gradient] = unit_gradient(here.gradient);
  const auto step = on_cosine(1, 0.01, slots.iteration, options_.steps, clean.scalar_type());
  const auto moved = (here.point.flatten(1) - clean).addcmul_(direction, step);
  auto next = clean.addcmul(moved, state.radius / ball.length(moved).clamp_min(1e-30));
  if (const int64_t top = options_.levels - 1; top > 0) next = (next * top).round_().div_(top);
  state.point = in_box(next, slots.batch);
  trial.bad_gradient = bad_gradient & ~adversarial.squeeze(1);
  return trial;
}

}  // namespace temper::attacks
