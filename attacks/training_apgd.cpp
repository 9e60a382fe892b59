#include <temper/attacks/training_apgd.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kTrainingApgdAdded = attacks().add<TrainingApgd>(
    "apgd-train", "Auto-PGD for training, which returns the point of highest loss");

}  // namespace

void TrainingApgdOptions::visit(Fields& field) {
  field("steps", steps, "gradient steps").at_least(1).at_most(1e6);
  field("random_start", random_start, "start at a random point of the ball's surface");
  field("batch_norm", batch_norm, {"eval", "batch"},
        "the statistics that BatchNorm uses during the attack");
  visit_access(field, fast_path, nullptr);
}

// No sample leaves early, so a whole run is one iteration.
TrainingApgd::TrainingApgd(const Threat& threat, const Options& options)
    : IterativeAttack(threat, {options.batch_norm, options.fast_path}, options.seed,
                      {.iterations = 1, .steps = options.steps, .stop_at_success = false}),
      options_(checked(options)) {
  if (threat.ball().order() == 0) threat.order("APGD", {});
}

ApgdState TrainingApgd::begin(const Slots& slots, const Run& /*run*/, const Search& search) const {
  const auto& clean = slots.batch.images;
  return ApgdState::starting_at(
      options_.random_start || search.objective.starts_near_clean()
          ? threat().within(slots.batch).point_on_surface(clean, search.rng, slots.samples)
          : clean);
}

TrainingApgd::Trial TrainingApgd::iterate(ApgdState& state, const Slots& slots,
                                          const Search& search) const {
  const auto& batch = slots.batch;
  const int64_t steps = options_.steps;
  auto bad_gradient = at::zeros_like(batch.labels, at::kBool);
  for (auto [step, now] = std::pair(int64_t{0}, slots); step < steps; ++step) {
    now.iteration = slots.iteration + step;
    const auto here =
        search.model.loss_and_grad(state.point, search.objective, batch, slots.clean_logits);
    if (threat().ball().order() == 1) {
      state.update_in_l1(here, now, threat(), {steps});
    } else {
      update(
          "APGD", state, [&](ApgdState& own) { own.update(here, now, threat(), steps); },
          [&](ApgdState& own) { own.update_fused(here, now, threat(), steps); });
    }
    if (batch.mask.defined()) state.point = state.point.where(batch.mask, batch.images);
    bad_gradient = bad_gradient | std::exchange(state.bad_gradient, {});
    search.model.advance(static_cast<double>(step + 1) / static_cast<double>(steps + 1));
  }
  const auto last = search.objective(search.model.logits(state.point), batch, slots.clean_logits);
  state.best = at::where(by_sample(last > state.best_loss(), state.best), state.point, state.best);
  return {.points = state.best, .bad_gradient = bad_gradient};
}

}  // namespace temper::attacks
