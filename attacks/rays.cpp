#include <temper/attacks/rays.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kRaysAdded = attacks().add<Rays>(
    "rays", "RayS, which minimises the Linf distance from predicted labels alone");

}  // namespace

Rays::Rays(const Threat& threat, const Options& options)
    : MinimumNormAttack(threat, options, checked(options).steps + 1) {
  threat.order("RayS", {HUGE_VAL});
}

RaysState Rays::begin(const Slots& slots, const Run& /*run*/, const Search& /*search*/) const {
  const auto clean = slots.batch.images.flatten(1);
  const auto zero = at::zeros({clean.size(0), 1}, clean.options());
  return {
      NearestExample::none(slots.batch.images), at::ones_like(clean), zero + 1, zero.to(at::kLong),
      zero.to(at::kLong) + clean.size(1),       zero.to(at::kBool),   zero,     zero};
}

// One query in each iteration, so that samples can be at different points of their searches.
Rays::Trial Rays::iterate(RaysState& state, const Slots& slots, const Search& search) const {
  const auto clean = slots.batch.images.flatten(1);
  const int64_t values = clean.size(1);
  const auto begun = (slots.iteration > 0).unsqueeze(1);
  const auto place =
      at::arange(values, clean.options().dtype(at::kInt)) - state.block_start.to(at::kInt);
  const auto flipped =
      at::where((place >= 0) & (place < state.block_size.to(at::kInt)), -state.signs, state.signs);
  const auto reach = at::where(state.bisects, (state.low + state.high) / 2, state.radius) * begun;
  const auto points = in_box(clean.addcmul(flipped, reach), slots.batch);
  const auto logits = search.model.logits_after_small_changes(points, slots.samples);
  const auto [trial, adversarial, distance] =
      observe(state, points, logits, goal_met(logits, slots.batch), slots);

  const auto passed = state.bisects | adversarial;
  state.low = at::where(adversarial, state.low, reach) * state.bisects;
  state.high = at::where(adversarial, reach, state.high);
  constexpr double kEuclideanTolerance = 1e-3;
  state.bisects = passed & (state.high - state.low > kEuclideanTolerance / std::sqrt(values));
  const auto improved = passed & ~state.bisects & (state.high < state.radius);
  state.signs = at::where(improved, flipped, state.signs);
  state.radius = at::where(improved, state.high, state.radius);

  const auto next = state.block_start + state.block_size * (begun & ~state.bisects);
  state.block_start = next * (next < values);
  state.block_size =
      at::where(next < values, state.block_size, (state.block_size + 1).floor_divide(2));
  return trial;
}

}  // namespace temper::attacks
