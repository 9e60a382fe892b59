#include <temper/attacks/carlini_wagner.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kCarliniWagnerAdded = attacks().add<CarliniWagner>(
    "cw", "Carlini and Wagner's attack, which minimises the L2 distance");

}  // namespace

void CarliniWagnerOptions::visit(Fields& field) {
  visit_minimum_norm(field, steps, stop_at_success, fast_path,
                     "the most gradient steps in a round");
  field("rounds", rounds, "rounds in the search for c, the margin's weight in the loss")
      .at_least(1)
      .at_most(100);
  field("c", c, "the margin's weight in the first round").above(0).at_most(1e10);
  field("kappa", kappa, "how far a wrong class's logit has to lead the label's").at_least(0);
  field("needs_kappa", needs_kappa, "").is_internal = true;
  field("step_size", step_size, "Adam's learning rate").above(0);
}

CarliniWagner::CarliniWagner(const Threat& threat, const Options& options)
    : MinimumNormAttack(threat, options, checked(options).steps * options.rounds),
      options_(options) {
  threat.order("Carlini and Wagner's attack", {2});
}

CarliniWagnerState CarliniWagner::begin(const Slots& slots, const Run& /*run*/,
                                        const Search& /*search*/) const {
  const auto& clean = slots.batch.images;
  const auto zeros = at::zeros_like(clean).flatten(1);
  const auto each = [&](double value) {
    return at::full({clean.size(0), 1}, value, clean.options());
  };
  return {NearestExample::none(clean),
          zeros,
          zeros,
          zeros,
          each(options_.c),
          each(0),
          each(HUGE_VAL),
          each(0).to(at::kLong),
          each(0).to(at::kLong),
          each(0).to(at::kBool),
          each(HUGE_VAL)};
}

CarliniWagner::Trial CarliniWagner::iterate(CarliniWagnerState& state, const Slots& slots,
                                            const Search& search) const {
  const auto clean = slots.batch.images.flatten(1);
  // tanh(atanh(start) + modifier) less start, in a form that is exactly 0 without a modifier.
  const auto start = (2 * clean.clamp(0, 1) - 1) * (1 - 1e-6);
  const auto bent = state.modifier.tanh();
  const auto change = bent * (1 - start.square()) / (1 + start * bent);
  const auto here = search.model.loss_and_grad(in_box(clean + change / 2, slots.batch), Margin{},
                                               slots.batch, {});
  const auto shortfall = options_.kappa - here.objective.unsqueeze(1).to(clean.dtype());
  auto [trial, adversarial, distance] =
      observe(state, here.point, here.logits,
              goal_met(here.logits, slots.batch) &
                  ~(shortfall.squeeze(1) > (options_.needs_kappa ? 0 : HUGE_VAL)),
              slots);

  const auto of_margin = here.gradient.flatten(1);
  const auto gradient = (change - state.c * (shortfall > 0) * of_margin.nan_to_num(0, 0, 0)) *
                        (1 - (start + change).square()) / 2;
  state.modifier =
      state.modifier -
      options_.step_size * adam_direction(gradient, state.mean, state.mean_square, state.step);
  state.succeeded = state.succeeded | adversarial;
  move_to_next_round(state, distance.square() + state.c * shortfall.clamp_min(0));
  trial.bad_gradient = kernels::is_bad_gradient(of_margin);
  trial.ends_run = state.round.squeeze(1) >= options_.rounds;
  return trial;
}

void CarliniWagner::move_to_next_round(CarliniWagnerState& state, const at::Tensor& loss) const {
  // Adam's loss wavers, so a shorter stretch would end rounds by chance.
  constexpr int64_t kFewestBetweenChecks = 100;
  const auto checks = state.step % std::max(options_.steps / 10, kFewestBetweenChecks) == 0;
  const auto ends =
      (state.step + 1 == options_.steps) | (checks & (loss > 0.9999 * state.checked_loss));
  state.enough = at::where(ends & state.succeeded, state.c, state.enough);
  state.too_low = at::where(ends & ~state.succeeded, state.c, state.too_low);
  constexpr double kLargestC = 1e10;
  const auto next = at::where(state.enough.isinf(), (10 * state.c).clamp_max(kLargestC),
                              (state.too_low + state.enough) / 2);
  state.c = at::where(ends, next, state.c);
  state.round = state.round + ends;
  state.checked_loss = at::where(checks, loss, state.checked_loss).masked_fill(ends, HUGE_VAL);
  state.step = state.step + 1;
  for (auto* tensor :
       {&state.modifier, &state.mean, &state.mean_square, &state.step, &state.succeeded})
    *tensor = tensor->masked_fill(ends, 0);
}

}  // namespace temper::attacks
