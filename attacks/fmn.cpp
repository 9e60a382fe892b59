#include <temper/attacks/fmn.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kFmnAdded = attacks().add<Fmn>("fmn", "the fast minimum-norm attack");

}  // namespace

void FmnOptions::visit(Fields& field) {
  visit_minimum_norm(field, steps, stop_at_success, fast_path);
  field("step_size", step_size, "Euclidean length of the first step; 1 if left out, or 10 in Linf")
      .above(0);
}

Fmn::Fmn(const Threat& threat, const Options& options)
    : MinimumNormAttack(threat, options, checked(options).steps),
      steps_(options.steps),
      step_size_(options.step_size.value_or(threat.ball().bounds_each_pixel() ? 10 : 1)) {}

FmnState Fmn::begin(const Slots& slots, const Run& /*run*/, const Search& /*search*/) const {
  const auto& clean = slots.batch.images;
  return {NearestExample::none(clean), clean, at::zeros({clean.size(0), 1}, clean.options())};
}

Fmn::Trial Fmn::iterate(FmnState& state, const Slots& slots, const Search& search) const {
  const auto& ball = threat().ball();
  const auto clean = slots.batch.images.flatten(1);
  const auto here = search.model.loss_and_grad(state.point, Margin{}, slots.batch, {});
  auto [trial, adversarial, distance] =
      observe(state, here.point, here.logits, goal_met(here.logits, slots.batch), slots);
  const auto falling = [&](double first, double last) {
    return on_cosine(first, last, slots.iteration, steps_, clean.scalar_type());
  };

  const auto gamma = falling(0.05, 0.001);
  auto smaller = state.radius * (1 - gamma);
  auto larger = state.radius * (1 + gamma);
  if (ball.order() == 0) {
    smaller = at::minimum(smaller.floor(), state.radius - 1).clamp_min(1);
    larger = at::maximum(larger.floor(), state.radius + 1);
  } else {
    const auto to_boundary = here.objective.unsqueeze(1).abs().to(clean.dtype()) /
                             ball.dual_length(here.gradient.flatten(1)).clamp_min(1e-12);
    // The paper takes this estimate alone, which may near the boundary for ever and not cross it.
    const auto estimate = (distance + to_boundary) * (1 + 1e-4);
    larger = at::where(state.nearest_distance.isinf(), at::maximum(estimate, larger), larger);
  }
  state.radius =
      at::fmin(at::where(adversarial, at::minimum(smaller, state.nearest_distance), larger),
               ball.length(at::maximum(clean, 1 - clean)));

  const auto [direction, bad_gradient] = unit_gradient(here.gradient);
  const auto moved =
      (here.point.flatten(1) - clean).addcmul_(direction, falling(step_size_, step_size_ / 100));
  state.point = in_box(clean + ball.project(moved, state.radius), slots.batch);
  trial.bad_gradient = bad_gradient;
  return trial;
}

}  // namespace temper::attacks
