// An iterative attack. The scheduler gives it early stops and the confirmation in fp32.
#include <temper/attacks/scheduler.h>

namespace {

using namespace temper;

/// Each tensor has a row for each sample.
struct MomentumState {
  at::Tensor point;
  at::Tensor momentum;
  std::array<at::Tensor*, 2> tensors() { return {&point, &momentum}; }
};

/// The momentum iterative method (Dong et al., 2018).
struct MomentumAttack : attacks::IterativeAttack<MomentumState> {
  struct Options {
    int64_t steps = 10;
    double decay = 1;
    bool stop_at_success = false;
    void visit(Fields& field) {
      field("steps", steps, "gradient steps").at_least(1);
      field("decay", decay, "the share of the momentum that a step keeps").at_least(0);
      field("stop_at_success", stop_at_success, "stop attacking a sample once it is misclassified");
    }
  };

  MomentumAttack(const Threat& threat, const Options& chosen)
      : IterativeAttack(threat, {}, /*seed=*/0,
                        {.iterations = chosen.steps,
                         .steps = chosen.steps,
                         .stop_at_success = chosen.stop_at_success}),
        options(chosen) {}

  MomentumState begin(const attacks::Slots& slots, const Run& /*run*/,
                      const Search& /*search*/) const override {
    return {slots.batch.images, at::zeros_like(slots.batch.images)};
  }

  Trial iterate(MomentumState& state, const attacks::Slots& slots,
                const Search& search) const override {
    const auto& batch = slots.batch;
    const auto here =
        search.model.loss_and_grad(state.point, search.objective, batch, slots.clean_logits);
    const auto length = here.gradient.abs().sum({1, 2, 3}, /*keepdim=*/true);
    state.momentum = options.decay * state.momentum + here.gradient / (length + 1e-12);
    const auto next =
        threat().within(batch).step(batch.images, state.point, state.momentum,
                                    threat().eps() / static_cast<double>(options.steps));
    state.point = next.point;
    // Training wants the last point, and not one that has only just crossed the boundary.
    const auto fooled =
        options.stop_at_success ? attacks::goal_met(here.logits, batch) : at::Tensor();
    return {here.point, fooled, next.bad_gradient};
  }

  Trial conclude(const MomentumState& state, const attacks::Slots& /*slots*/,
                 const Search& /*search*/) const override {
    return {state.point};
  }

  Options options;
};

/// An evaluation takes more steps than training does.
Options evaluation_defaults(const Options& /*given*/, const Threat& /*threat*/) {
  return {{"steps", 50}};
}

const bool kMomentumAdded =
    attacks::attacks().add<MomentumAttack>("momentum", "steps with momentum", evaluation_defaults);

}  // namespace
