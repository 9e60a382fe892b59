#include <temper/attacks/apgd.h>
#include <temper/kernels/launch.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kApgdAdded = attacks().add<Apgd>("apgd-ce", "Auto-PGD on the cross-entropy");
const bool kApgdDlrAdded = attacks().add<ApgdDlr>("apgd-dlr", "Auto-PGD on the DLR loss");
const bool kTargetedApgdAdded = attacks().add<TargetedApgd>(
    "apgd-t", "Auto-PGD that targets each of the next most likely classes");

constexpr int64_t kProgressNumbers = sizeof(kernels::bodies::ApgdProgress) / sizeof(double);

/// The step size's schedule, in section 3.1 of the paper, with one entry for each sample. Its
/// members are those of `kernels::bodies::ApgdProgress`.
struct StepSchedule {
  at::Tensor step_size, best_loss, last_loss, checked_loss, halved, window, done, rises;

  static StepSchedule of(const at::Tensor& progress) {
    const auto column = progress.unbind(1);
    return {column[0], column[1], column[2], column[3], column[4], column[5], column[6], column[7]};
  }

  at::Tensor progress() const {
    return at::stack({step_size, best_loss, last_loss, checked_loss, halved, window, done, rises},
                     1);
  }

  /// The first loss will be compared with zero and not with the start's, as in the authors' code.
  static StepSchedule starting(const at::Tensor& loss, const at::Tensor& radii, int64_t steps) {
    const auto zero = at::zeros_like(loss);
    return {.step_size = 2 * radii,
            .best_loss = loss,
            .last_loss = zero,
            .checked_loss = loss,
            .halved = zero + 1,
            .window = zero + kernels::bodies::ApgdProgress::share(steps, 0.22),
            .done = zero,
            .rises = zero};
  }

  /// Returns whether each sample goes back to its best point, with half the step.
  at::Tensor record(const at::Tensor& loss, int64_t steps) {
    const auto share = [steps](double fraction) {
      return kernels::bodies::ApgdProgress::share(steps, fraction);
    };
    rises = rises + (loss > last_loss);
    last_loss = loss;
    best_loss = at::where(loss > best_loss, loss, best_loss);
    done = done + 1;
    const auto at_checkpoint = done >= window;
    const auto oscillates = rises <= 0.75 * window;
    const auto stagnates = (halved == 0) & (best_loss <= checked_loss);
    auto back = at_checkpoint & (oscillates | stagnates);
    step_size = at::where(back, step_size / 2, step_size);
    halved = at::where(at_checkpoint, back, halved);
    checked_loss = at::where(at_checkpoint, best_loss, checked_loss);
    window = at::where(at_checkpoint, (window - share(0.03)).clamp_min(share(0.06)), window);
    done = done * ~at_checkpoint;
    rises = rises * ~at_checkpoint;
    return back;
  }
};

/// 30%, 30% and 40% of the steps, if there are enough for that.
std::vector<int64_t> l1_stages(const Threat& threat, int64_t steps) {
  if (threat.ball().order() != 1) return {};
  const int64_t early = (3 * steps + 9) / 10;
  return steps > 2 * early ? std::vector{early, early, steps - 2 * early} : std::vector{steps};
}

}  // namespace

ApgdState ApgdState::starting_at(const at::Tensor& start) {
  return {start.clone(),
          start.clone(),
          start.clone(),
          at::zeros_like(start),
          at::zeros({start.size(0), kProgressNumbers}, start.options().dtype(at::kDouble)),
          {}};
}

// Algorithm 1 of the paper.
void ApgdState::update(const AttackedModel::LossAndGrad& here, const Slots& slots,
                       const Threat& threat, int64_t steps) {
  const auto& clean = slots.batch.images;
  const auto allowed = threat.within({.images = clean, .radii = slots.batch.radii});
  const auto each = [&](const at::Tensor& values) { return by_sample(values, clean); };
  const auto loss = here.objective.to(clean.dtype()).to(at::kDouble);
  const auto first = slots.iteration == 0;

  auto schedule = StepSchedule::of(progress);
  const auto improved = each(first | (loss > schedule.best_loss));
  best = at::where(improved, point, best);
  best_gradient = at::where(improved, here.gradient, best_gradient);
  const auto back = schedule.record(loss, steps);
  progress = at::where(first.unsqueeze(1),
                       StepSchedule::starting(loss, allowed.radii(clean), steps).progress(),
                       schedule.progress());

  const auto from = at::where(each(back & ~first), best, point);
  const auto gradient = at::where(each(back & ~first), best_gradient, here.gradient).flatten(1);
  auto size = StepSchedule::of(progress).step_size.unsqueeze(1);
  if (threat.ball().kernel() == kernels::Norm::l2)  // the authors divide by the length plus 1e-12
    size = size / (1 + 1e-12 / threat.ball().length(gradient.to(at::kDouble))).nan_to_num(1);
  const auto move = size.to(clean.dtype()) * threat.ball().steepest(gradient);
  const auto stepped = allowed.project(clean, from + move.view(clean.sizes()));
  const auto alpha = each(at::where(first, 1, 0.75).to(clean.dtype()));
  point = allowed.project(clean, from + alpha * (stepped - from) + (1 - alpha) * (from - previous));
  previous = from;
  bad_gradient = kernels::is_bad_gradient(gradient);
}

void ApgdState::update_fused(const AttackedModel::LossAndGrad& here, const Slots& slots,
                             const Threat& threat, int64_t steps) {
  using kernels::elements;
  const auto from = std::exchange(point, at::empty_like(point));
  const auto gradient = here.gradient.contiguous();
  const auto loss = here.objective.to(from.dtype()).contiguous();
  bad_gradient = at::empty_like(slots.iteration, at::kBool);
  AT_DISPATCH_FLOATING_TYPES(from.scalar_type(), "APGD", [&] {
    const auto real = elements<scalar_t>;
    const kernels::bodies::ApgdUpdate<scalar_t> body{
        real(point),
        elements<bool>(bad_gradient),
        real(previous),
        real(best),
        real(best_gradient),
        reinterpret_cast<kernels::bodies::ApgdProgress*>(elements<double>(progress)),
        real(from),
        real(gradient),
        real(loss),
        real(slots.batch.images),
        elements<int64_t>(slots.iteration),
        kernels::row_width(from),
        steps,
        threat.ball().kernel() == kernels::Norm::linf,
        threat.eps(),
        elements<double>(slots.batch.radii)};
    kernels::launch(body, from.device(), from.size(0), body.width);
  });
}

void ApgdOptions::visit(Fields& field) {
  field("steps", steps, "gradient steps in each run").at_least(1).at_most(1e6);
  field("restarts", restarts, "number of runs from new starts; 1 means one run")
      .at_least(1)
      .at_most(1e4);
  field("stop_at_success", stop_at_success, "stop attacking a sample once it is misclassified");
  visit_access(field, fast_path, &eot);
}

void TargetedApgdOptions::visit(Fields& field) {
  ApgdOptions::visit(field);
  field("targets", targets, "how many of the next most likely classes to target")
      .at_least(1)
      .at_most(1e3);
}

Apgd::Apgd(const Threat& threat, const Options& options, std::shared_ptr<const Objective> fixed,
           int64_t targets)
    : IterativeAttack(
          threat, {.fast_path = options.fast_path, .eot = options.eot}, options.seed,
          {.iterations =
               options.steps + std::max<int64_t>(1, std::ssize(l1_stages(threat, options.steps))),
           .steps = options.steps,
           .restarts = options.restarts,
           .targets = targets,
           .stop_at_success = options.stop_at_success && options.eot == 1,
           .draws_in_iterations = false}),
      steps_(options.steps),
      l1_stages_(l1_stages(threat, options.steps)),
      fixed_(std::move(fixed)) {
  if (threat.ball().order() == 0) threat.order("APGD", {});
}

ApgdState Apgd::begin(const Slots& slots, const Run& run, const Search& search) const {
  const auto& clean = slots.batch.images;
  // Another branch for DLR, so that a suite's runs start from different points.
  const auto rng = search.rng / (fixed_ ? 1 : 0);
  const auto allowed = threat().within(slots.batch);
  if (slots.batch.start.defined() && run.restart == 0)
    return ApgdState::starting_at(slots.batch.start);
  if (l1_stages_.empty())
    return ApgdState::starting_at(allowed.point_on_surface(clean, rng, run.draws(slots)));
  const auto rows = clean.flatten(1);
  auto noise = threat().ball().random_direction(rows, rng, run.draws(slots));
  if (slots.batch.mask.defined()) noise *= slots.batch.mask.flatten(1);
  const auto radii = allowed.radius_column(clean) * std::ssize(l1_stages_);
  return ApgdState::starting_at(
      threat().ball().project_in_box(rows, rows + noise, radii).view(clean.sizes()));
}

Apgd::Trial Apgd::iterate(ApgdState& state, const Slots& slots, const Search& search) const {
  const auto here = search.model.loss_and_grad(state.point, fixed_ ? *fixed_ : search.objective,
                                               slots.aimed(), slots.clean_logits);
  auto promising = search.objective.classifies() ? goal_met(here.logits, slots.batch)
                                                 : at::zeros_like(slots.iteration, at::kBool);
  if (l1_stages_.empty()) {
    update(
        "APGD", state, [&](ApgdState& own) { own.update(here, slots, threat(), steps_); },
        [&](ApgdState& own) { own.update_fused(here, slots, threat(), steps_); });
  } else {
    state.update_in_l1(here, slots, threat(), l1_stages_);
    promising &= slots.iteration >= steps_ - l1_stages_.back() + std::ssize(l1_stages_) - 1;
  }
  if (slots.batch.mask.defined())
    state.point = state.point.where(slots.batch.mask, slots.batch.images);
  return {here.point, promising, std::exchange(state.bad_gradient, {})};
}

}  // namespace temper::attacks
