#include <temper/attacks/fab.h>
#include <temper/kernels/launch.h>
#include <temper/kernels/threshold.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kFabAdded = attacks().add<Fab>("fab", "the fast adaptive boundary attack");
const bool kTargetedFabAdded =
    attacks().add<TargetedFab>("fab-t", "the targeted fast adaptive boundary attack");

/// The shortest move that stays in [0, 1] from `images` to a hyperplane, which they exceed by
/// `excess` along its `normal` (section 2.1 of the paper). Each pixel moves against the normal by a
/// common level times its rate, or as far as the box lets it.
at::Tensor move_to_plane(const at::Tensor& images, const at::Tensor& normal,
                         const at::Tensor& excess, double norm_order) {
  const auto down = (normal > 0) == (excess >= 0);
  const auto room = at::where(down, images, 1 - images);
  const auto size = normal.abs();
  if (norm_order == 1) {
    // Whole rooms are spent in the order of the normal's sizes, and a part of the last.
    const auto effect = size * room;
    const auto last = kernels::top_threshold(size, excess.abs(), effect);
    const auto [whole, partly] = std::pair(size > last, (size == last) & (size > 0));
    const auto share =
        (excess.abs() - (effect * whole).sum(1, true)) / (effect * partly).sum(1, true);
    return at::where(down, -room, room) * (whole + partly * share.nan_to_num(0).clamp(0, 1));
  }
  const auto rate = std::isinf(norm_order) ? size.sign() : size * (size > 1e-8);

  // With the pixels in the order in which they reach the box, each count of blocked ones gives a
  // level that is too low, but for the right count.
  const auto order = at::where(rate > 0, room / rate, HUGE_VAL)
                         .argsort(/*stable=*/false, /*dim=*/1, /*descending=*/false);
  const auto blocked = (size * room).gather(1, order);
  const auto moving = (size * rate).gather(1, order).flip(1).cumsum(1).flip(1);
  const auto levels = (excess.abs() - (blocked.cumsum(1) - blocked)) / moving;
  const auto level = levels.where(moving > 0, 0).amax(1, true);
  return at::minimum(level * rate, room) * at::where(down, -1, 1);
}

void visit_runs(Fields& field, int64_t& steps, int64_t& restarts) {
  field("steps", steps, "steps in each run").at_least(1).at_most(1e6);
  field("restarts", restarts, "number of runs for each target; 1 means one run")
      .at_least(1)
      .at_most(1e4);
}

}  // namespace

// The inner loop of the paper's Algorithm 1, with one target.
void FabState::update(const AttackedModel::LossAndGrad& here, const at::Tensor& clean,
                      const Threat& threat) {
  constexpr double kOvershoot = 1.05;
  constexpr double kMostAlpha = 0.1;
  const auto rows = [](const at::Tensor& batch) { return batch.flatten(1).to(at::kDouble); };
  const auto [from, origin, normal] = std::tuple(rows(point), rows(clean), rows(here.gradient));
  const auto lead = here.objective.unsqueeze(1);
  const double order = threat.ball().order().value();
  const auto of_point = move_to_plane(from, normal, lead, order);
  const auto of_clean =
      move_to_plane(origin, normal, lead + (normal * (origin - from)).sum(1, true), order);

  const auto length = [&](const at::Tensor& move) {
    return threat.ball().length(move).clamp_min(1e-8);
  };
  const auto alpha =
      (length(of_point) / (length(of_point) + length(of_clean))).clamp_max(kMostAlpha);
  const auto next =
      (1 - alpha) * (from + kOvershoot * of_point) + alpha * (origin + kOvershoot * of_clean);
  bad_gradient = kernels::is_bad_gradient(normal);
  point = at::where(bad_gradient.unsqueeze(1), from, next.clamp(0, 1))
              .to(clean.dtype())
              .view(clean.sizes());
}

void FabState::update_fused(const AttackedModel::LossAndGrad& here, const at::Tensor& clean,
                            const Threat& threat) {
  const auto from = std::exchange(point, at::empty_like(point));
  const auto gradient = here.gradient.contiguous();
  const auto lead = here.objective.to(from.dtype()).contiguous();
  bad_gradient = at::empty_like(lead, at::kBool);
  AT_DISPATCH_FLOATING_TYPES(from.scalar_type(), "FAB", [&] {
    const auto real = kernels::elements<scalar_t>;
    const kernels::bodies::FabUpdate<scalar_t> body{real(point),
                                                    kernels::elements<bool>(bad_gradient),
                                                    real(from),
                                                    real(lead),
                                                    real(gradient),
                                                    real(clean),
                                                    kernels::row_width(from),
                                                    threat.ball().kernel() == kernels::Norm::linf};
    kernels::launch(body, from.device(), from.size(0), 10 * body.width);
  });
}

void UntargetedFabOptions::visit(Fields& field) {
  visit_runs(field, steps, restarts);
  visit_access(field, fast_path, &eot);
}

void FabOptions::visit(Fields& field) {
  visit_runs(field, steps, restarts);
  field("targets", targets, "how many of the next most likely classes to target")
      .at_least(1)
      .at_most(1e3);
  visit_access(field, fast_path, &eot);
}

Fab::Fab(const Threat& threat, const Options& options, int64_t targets)
    : IterativeAttack(threat, {.fast_path = options.fast_path, .eot = options.eot}, options.seed,
                      {.iterations = options.steps,
                       .steps = options.steps,
                       .restarts = options.restarts,
                       .targets = targets,
                       .stop_at_success = options.eot == 1,
                       .tries_before_stepping = false,
                       .draws_in_iterations = false}) {
  threat.order("FAB", {HUGE_VAL, 2, 1});
}

// Equation 7 of the paper.
AttackedModel::LossAndGrad Fab::towards_nearest_class(const at::Tensor& points,
                                                      const nn::Batch& batch,
                                                      const AttackedModel& model) const {
  AttackedModel::LossAndGrad nearest;
  at::Tensor least;
  auto aimed = batch;
  for (int64_t other = 0, classes = 1; other < classes; ++other) {
    aimed.targets = at::full_like(batch.labels, other);
    const auto here = model.loss_and_grad(points, TargetLead{}, aimed, {});
    classes = here.logits.size(1);
    const auto slope = threat().ball().dual_length(here.gradient.flatten(1)).squeeze(1);
    const auto distance =
        (here.objective.abs() / (slope + 1e-12)).masked_fill(batch.labels == other, HUGE_VAL);
    if (other == 0) nearest = here, least = distance;
    const auto nearer = distance < least;
    nearest.objective = at::where(nearer, here.objective, nearest.objective);
    nearest.gradient = at::where(by_sample(nearer, points), here.gradient, nearest.gradient);
    least = at::where(nearer, distance, least);
  }
  return nearest;
}

FabState Fab::begin(const Slots& slots, const Run& run, const Search& search) const {
  if (slots.batch.targets.defined())
    refuse("FAB chooses its own targets; leave out the batch's, or use PGD or plain APGD");
  auto batch = slots.batch;
  if (run.restart == 0) return {batch.images, {}};
  if (batch.radii.defined()) batch.radii = batch.radii / 2;
  const auto halfway = threat().with_eps(threat().eps() / 2).within(batch);
  return {halfway.point_on_surface(batch.images, search.rng, run.draws(slots)), {}};
}

Fab::Trial Fab::iterate(FabState& state, const Slots& slots, const Search& search) const {
  const auto& [clean, mask] = std::tie(slots.batch.images, slots.batch.mask);
  const auto here = slots.runner_up.defined()
                        ? search.model.loss_and_grad(state.point, TargetLead{}, slots.aimed(), {})
                        : towards_nearest_class(state.point, slots.batch, search.model);
  update(
      "FAB", state, [&](FabState& own) { own.update(here, slots.batch.images, threat()); },
      [&](FabState& own) { own.update_fused(here, slots.batch.images, threat()); });
  const auto tried = mask.defined() ? state.point.where(mask, clean) : state.point;
  const auto wrong = goal_met(search.model.logits(tried), slots.batch);

  // The paper's backward step, from a misclassified point towards the clean image.
  constexpr double kBeta = 0.9;
  const auto offset = tried - clean;
  state.point = at::where(by_sample(wrong, clean), clean + kBeta * offset, tried);
  const auto within = threat().ball().length(offset.flatten(1)) <=
                      threat().within(slots.batch).radius_column(clean);
  return {tried, wrong & within.squeeze(1), std::exchange(state.bad_gradient, {})};
}

}  // namespace temper::attacks
