#include <temper/attacks/fgsm.h>
#include <temper/attacks/pgd.h>
#include <temper/attacks/shrinking.h>
#include <temper/core/notice.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// PGD's defaults in an evaluation follow the papers: 20 steps of a quarter of the radius, or
/// longer steps if those would not cross the ball.
Options pgd_evaluation_defaults(const Options& given, const Threat& threat) {
  const int64_t steps = given.contains("steps") ? *given.at("steps").as<int64_t>() : 20;
  Options defaults{{"steps", steps}};
  if (threat.eps() > 0)
    defaults["step_size"] = threat.eps() * std::clamp(2.5 / static_cast<double>(steps), 0.25, 1.0);
  return defaults;
}

/// Unless a sample may leave early or its steps have a state, a whole run is one iteration.
bool takes_steps_singly(const PgdOptions& options) {
  return options.stop_at_success || options.momentum > 0 || options.diversity > 0;
}

const bool kPgdAdded =
    attacks().add<Pgd>("pgd", "projected gradient descent", pgd_evaluation_defaults);

}  // namespace

void PgdOptions::visit(Fields& field) {
  field("steps", steps, "gradient steps in each run").at_least(1).at_most(1e6);
  field("step_size", step_size,
        "the length of a step; by default 2.5 eps / steps, and in an evaluation at least eps / 4")
      .above(0);
  field("start", start, {"auto", "uniform", "gaussian", "clean", "unclipped"},
        "the point from which each run of the attack starts");
  field("restarts", restarts, "number of runs from new starts; 1 means one run")
      .at_least(1)
      .at_most(1e6);
  field("stop_at_success", stop_at_success, "stop attacking a sample once it is misclassified");
  field("batch_norm", batch_norm, {"eval", "batch"},
        "the statistics that BatchNorm uses during the attack");
  field("momentum", momentum, "the share of the earlier gradients that a step keeps")
      .at_least(0)
      .at_most(100);
  field("diversity", diversity, "the chance that a step sees a smaller copy of the image")
      .at_least(0)
      .at_most(1);
  field("least_scale", least_scale, "the least side of that copy, as a share; 0.9 if left out")
      .above(0)
      .at_most(1);
  visit_access(field, fast_path, &eot);
}

Pgd::Pgd(const Threat& threat, const Options& options)
    : IterativeAttack(threat, {options.batch_norm, options.fast_path, options.eot}, options.seed,
                      {.iterations = takes_steps_singly(options) ? options.steps : 1,
                       .steps = options.steps,
                       .restarts = options.restarts,
                       .stop_at_success = options.stop_at_success,
                       .draws_in_iterations = false}),
      options_(checked(options)),
      step_size_(
          options.step_size.value_or(2.5 * threat.eps() / static_cast<double>(options.steps))) {
  identify_by(key_of(options));  // a derived class cannot change the steps that a graph holds
  if (threat.ball().bounds_each_pixel() && options.step_size >= 1) {
    refuse("step_size ", step_size_, " crosses the whole pixel range; did you mean \"", step_size_,
           "/255\"?");
  }
  if (options.start == Start::unclipped &&
      (options.stop_at_success || !threat.ball().bounds_each_pixel()))
    refuse("an unclipped start is for training in L∞, without stop_at_success");
  if (options.stop_at_success && options.batch_norm == nn::Statistics::batch) {
    refuse("stop_at_success shrinks the batch, so it cannot go with batch_norm = \"batch\"");
  }
  if (step_size_ * static_cast<double>(options.steps) < threat.eps() * (1 - 1e-9)) {
    add_warning(c10::str(options.steps, " steps of ", number_text(step_size_), " cannot reach eps ",
                         number_text(threat.eps()),
                         ", so this attack is weaker than its epsilon says"));
  }
  if (options.steps > 1 && threat.eps() > 0 && threat.ball().order() >= 2 &&
      step_size_ > 2 * threat.eps() * (1 + 1e-9)) {
    add_warning(c10::str("a step of ", number_text(step_size_), " crosses the whole ball of eps ",
                         number_text(threat.eps()),
                         ", so this attack only jumps from side to side, and is weaker than one "
                         "with shorter steps"));
  }
}

bool Pgd::capturable() const {
  // A derived class and a plugin's norm have promised nothing. Restarts and early stops wait for
  // the verdicts.
  return (typeid(*this) == typeid(Pgd) || typeid(*this) == typeid(Fgsm)) &&
         threat().ball().capturable() && options_.restarts == 1 && !takes_steps_singly(options_);
}

PgdState Pgd::begin(const Slots& slots, const Run& run, const Search& search) const {
  PgdState state{starting_point(slots, run, search)};
  if (options_.momentum > 0) state.velocity = at::zeros_like(state.point);
  if (options_.diversity > 0) state.draws = run.draws(slots);
  return state;
}

at::Tensor Pgd::starting_point(const Slots& slots, const Run& run, const Search& search) const {
  if (slots.batch.start.defined() && run.number == 0) return slots.batch.start;
  const auto& clean = slots.batch.images;
  const auto allowed = threat().within(slots.batch);
  const auto rng = search.rng / run.number;
  if (options_.start == Start::clean) {
    if (search.objective.compares_with_clean())
      refuse("this objective has no gradient at the clean image; give the attack a random start");
    return clean;
  }
  if (options_.start == Start::unclipped) {
    const auto noise = keyed_noise(kernels::Distribution::uniform, rng, slots.samples,
                                   clean.sizes(), clean.options());
    return clean + by_sample(allowed.radius_column(clean), clean) * (2 * noise - 1);
  }
  if (options_.start == Start::uniform ||
      (options_.start == Start::automatic && !search.objective.starts_near_clean())) {
    return allowed.random_point(clean, rng, slots.samples);
  }
  // TRADES does not project its start, but a point that may be returned has to be allowed.
  const auto near = clean + 0.001 * keyed_noise(kernels::Distribution::normal, rng, slots.samples,
                                                clean.sizes(), clean.options());
  return options_.stop_at_success ? allowed.project(clean, near) : near;
}

Pgd::Trial Pgd::step(PgdState& state, const Slots& slots, const Search& search) const {
  const auto& batch = slots.batch;
  const auto point = state.point;
  std::optional<Shrinking> smaller;
  if (options_.diversity > 0) {
    smaller.emplace(point, options_.diversity.value(), options_.least_scale.value_or(0.9),
                    search.rng / kernels::Purpose::transforms, state.draws, slots.iteration);
  }
  const auto here = search.model.loss_and_grad(smaller ? smaller->of(point) : point,
                                               search.objective, batch, slots.clean_logits);
  auto direction = smaller ? smaller->gradient_before(here.gradient) : here.gradient;
  if (state.velocity.defined()) {
    const auto size = by_sample(direction.abs().flatten(1).mean(1), direction);
    direction = state.velocity =
        options_.momentum.value() * state.velocity + (direction / size).nan_to_num(0, 0, 0);
  }
  const auto next = threat().within(batch).step(batch.images, point, direction, step_size_);
  state.point = next.point;
  if (!options_.stop_at_success || !search.objective.classifies())
    return {.points = state.point, .bad_gradient = next.bad_gradient};
  const auto promising = goal_met(here.logits, batch);
  return {point, promising, next.bad_gradient & ~promising};
}

Pgd::Trial Pgd::iterate(PgdState& state, const Slots& slots, const Search& search) const {
  if (takes_steps_singly(options_)) return step(state, slots, search);
  const auto end =
      take_all_steps(state.point, slots, search, [&](at::Tensor& point, const Slots& of) {
        PgdState own{point};
        auto trial = step(own, of, search);
        point = own.point;
        return trial;
      });
  state.point = end.points;
  return end;
}

Pgd::Trial Pgd::conclude(const PgdState& state, const Slots& slots, const Search& search) const {
  if (options_.restarts == 1) return {state.point};
  const auto logits = search.model.logits(state.point);
  const auto score = search.objective(logits, slots.batch, slots.clean_logits).to(at::kDouble);
  if (!search.objective.classifies()) return {.points = state.point, .score = score};
  const auto promising = goal_met(logits, slots.batch);
  // Batch statistics would change if a sample left.
  if (options_.batch_norm == nn::Statistics::batch)
    return {.points = state.point, .score = score.masked_fill(promising, HUGE_VAL)};
  return {.points = state.point, .promising = promising, .score = score};
}

}  // namespace temper::attacks
