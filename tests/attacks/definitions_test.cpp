// Each fused update against its definition in ATen, over a whole run on made-up gradients.
#include <temper/attacks/apgd.h>
#include <temper/attacks/fab.h>
#include <temper/attacks/square.h>
#include <temper/tests/support/models.h>

namespace temper::test {
namespace {

/// With pixels on both bounds, and each sample's own radius.
attacks::Slots made_up_slots(const Threat& threat, at::IntArrayRef sizes) {
  const auto images = (1.2 * uniform(1, sizes, at::kDouble) - 0.1).clamp(0, 1);
  return {.batch = {.images = images, .radii = threat.eps() * uniform(2, {sizes[0]}, at::kDouble)},
          .iteration = at::zeros({sizes[0]}, images.options().dtype(at::kLong))};
}

/// The first sample's gradient is zero, and the second's has zeros in it.
attacks::AttackedModel::LossAndGrad made_up_gradient(const at::Tensor& point, uint64_t seed) {
  const auto gradient = uniform(seed, point.sizes(), at::kDouble) - 0.5;
  gradient[0].zero_();
  gradient[1].clamp_min_(0);
  return {point, 8 * uniform(seed + 1000, {point.size(0)}, at::kDouble) - 6, gradient};
}

/// Returns the fused one's result.
template <class State>
State checked_update(State state, const auto& definition, const auto& fused) {
  State expected = state;
  for (auto* tensor : expected.tensors()) *tensor = tensor->defined() ? tensor->clone() : *tensor;
  definition(expected);
  fused(state);
  for (size_t i = 0; i < state.tensors().size(); ++i) {
    CAPTURE(i);
    if (state.tensors()[i]->defined())
      REQUIRE(largest_difference(*state.tensors()[i], *expected.tensors()[i]) < 1e-9);
  }
  return state;
}

}  // namespace

TEST_CASE("the kernels of APGD, FAB and Square equal their definitions", "[kernels]") {
  const auto threat = Threat::named(GENERATE(as<std::string>{}, "linf", "l2"), 0.3);
  auto slots = made_up_slots(threat, {6, 2, 11, 14});
  const auto clean = slots.batch.images;
  const auto samples = at::arange(6, slots.iteration.options());
  attacks::ApgdState apgd{clean.clone(),
                          clean.clone(),
                          clean.clone(),
                          clean.clone(),
                          at::zeros({6, 8}, clean.options()),
                          {}};
  attacks::FabState fab{clean.clone(), {}};
  attacks::SquareState square{clean.clone(), clean.clone(), {}, samples < 0, samples};
  for (int64_t step = 0; step < 30; ++step) {
    CAPTURE(threat.text(), step);
    slots.iteration.fill_(step);
    auto here = made_up_gradient(apgd.point, step);
    apgd = checked_update(
        apgd, [&](auto& own) { own.update(here, slots, threat, 30); },
        [&](auto& own) { own.update_fused(here, slots, threat, 30); });
    here.objective *= 1 + step;  // until the plane lies outside the box
    fab = checked_update(
        fab, [&](auto& own) { own.update(here, clean, threat); },
        [&](auto& own) { own.update_fused(here, clean, threat); });
    slots.iteration *= 1 + samples.pow(3) * 3;  // through all window sizes
    const kernels::RngKey rng(5);
    square = checked_update(
        square, [&](auto& own) { own.propose(slots, threat, rng); },
        [&](auto& own) { own.propose_fused(slots, threat, rng); });
    square.accepted = (samples + step) % 3 != 1;
  }
}

TEST_CASE("Square's kernel equals its definition in L1", "[kernels]") {
  const auto threat = Threat::l1(9);
  auto slots = made_up_slots(threat, {6, 2, 11, 14});
  const auto clean = slots.batch.images;
  const auto samples = at::arange(6, slots.iteration.options());
  attacks::SquareState square{clean.clone(), clean.clone(), {}, samples < 0, samples};
  for (int64_t step = 0; step < 30; ++step) {
    slots.iteration = step * (1 + samples.pow(3) * 3);
    const kernels::RngKey rng(5);
    square = checked_update(
        square, [&](auto& own) { own.propose(slots, threat, rng); },
        [&](auto& own) { own.propose_fused(slots, threat, rng); });
    square.accepted = (samples + step) % 3 != 1;
  }
}

TEST_CASE("the step's kernel equals what each norm defines", "[kernels]") {
  const auto threat = Threat::named(GENERATE(as<std::string>{}, "linf", "l2"), 0.3);
  const auto clean = made_up_slots(threat, {4, 50}).batch.images;
  const auto here =
      made_up_gradient(threat.random_point(clean, kernels::RngKey(1), at::arange(4)), 3);
  const auto& ball = threat.ball();
  CHECK(
      largest_difference(threat.step(clean, here.point, here.gradient, 0.2).point,
                         ball.project_in_box(clean, here.point + 0.2 * ball.steepest(here.gradient),
                                             threat.radius_column(clean))) < 1e-12);
}

}  // namespace temper::test
