#include <temper/attacks/square.h>
#include <temper/kernels/launch.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kSquareAdded = attacks().add<Square>("square", "a random search that needs no gradient");

/// N×C×H×W. A flat sample counts as one line of pixels.
at::Tensor as_maps(const at::Tensor& batch) {
  return batch.view({batch.size(0), -1, batch.dim() > 2 ? batch.size(-2) : 1, batch.size(-1)});
}

/// The paper's sampling distributions, as offsets from the clean images. The authors' windows are
/// shared by a batch and never reach the last row or column; these are each sample's own.
class Sampler {
 public:
  Sampler(const at::Tensor& offset, const at::Tensor& iteration, kernels::RngKey rng,
          const at::Tensor& samples, int64_t schedule, double order)
      : offset_(offset),
        order_(order),
        height_(offset.size(2)),
        width_(offset.size(3)),
        queries_(by_sample(((iteration - 1) * kSquareSchedule).floor_divide(schedule), offset)),
        y_(at::arange(height_, iteration.options()).view({1, 1, -1, 1})),
        x_(at::arange(width_, iteration.options()).view({1, 1, 1, -1})),
        channel_(at::arange(offset.size(1), iteration.options()).view({1, -1, 1, 1})),
        uniform_(keyed_noise(kernels::Distribution::uniform, rng, samples,
                             {offset.size(0), 1 + kernels::row_width(offset), 4}, offset.options(),
                             iteration * (int64_t{1} << 32))) {}

  /// Vertical stripes, and afterwards Algorithm 2.
  at::Tensor linf(const at::Tensor& eps) const {
    const auto side = window_side().clamp(1, std::min(height_, width_));
    const auto moved = offset_ + 2 * eps * sign(channel_) * inside(place(0, side), side);
    return at::where(queries_ < 0, eps * sign(channel_ * width_ + x_), moved.clamp(-eps, eps));
  }

  /// A grid of mounds, and afterwards Algorithm 3: one window is emptied, and another gets the
  /// length of both and any that is spare. In L1 it gets that once for each channel, and the
  /// offsets have still to be projected.
  at::Tensor l1_or_l2(const at::Tensor& eps) const {
    const auto side = (window_side().clamp_min(3) | 1).clamp_max(std::min(height_, width_));
    const auto filled = inside(place(0, side), side);
    const auto emptied = inside(place(2, side), side);
    const auto powers = offset_.abs().pow(order_);
    const auto spare =
        (eps.pow(order_) - powers.sum({1, 2, 3}, true)).clamp_min(0) / offset_.size(1);
    const auto held = spare + (powers * (filled | emptied)).sum({2, 3}, true);
    const auto budget = order_ == 1 ? held * offset_.size(1) : held.sqrt();
    const auto shape = sign(channel_) * mounds(place(0, side), side, coin(at::zeros_like(side), 1));
    const auto moved =
        at::where(filled, budget * unit(shape + unit(offset_ * filled)), offset_ * ~emptied);
    auto direction = at::where(queries_ < 0, grid_of_mounds(), moved);
    if (order_ == 1) return direction;
    return eps * direction / (direction.norm(2, {1, 2, 3}, true) + 1e-12);
  }

 private:
  /// Each pixel's row and column, counted from a window's corner.
  using Place = std::array<at::Tensor, 2>;

  at::Tensor unit(const at::Tensor& maps) const {
    return maps / (maps.norm(order_, {2, 3}, true) + 1e-12);
  }
  static at::Tensor inside(const Place& at, const at::Tensor& side) {
    return (at[0] >= 0) & (at[0] < side) & (at[1] >= 0) & (at[1] < side);
  }

  /// The sample's coin of this number, among its first or second ones.
  at::Tensor coin(const at::Tensor& number, int64_t kind) const {
    const auto rows = by_sample(at::arange(offset_.size(0), number.options()), offset_);
    return uniform_.select(2, kind).index({rows, 1 + number}) >= 0.5;
  }
  at::Tensor sign(const at::Tensor& number) const { return 2 * coin(number, 0) - 1; }

  /// AutoAttack's schedule halves the window's share of the image after each of these.
  at::Tensor window_side() const {
    auto share = at::full_like(queries_, 0.8, at::kDouble);
    for (const int limit : {10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000})
      share = at::where(queries_ > limit, share / 2, share);
    return (share * height_ * width_).sqrt().round().to(at::kLong);
  }

  Place place(int64_t first_draw, const at::Tensor& side) const {
    const auto corner = [&](int64_t draw, int64_t size) {
      return (by_sample(uniform_.select(1, 0).select(1, draw), side) * (size - side + 1))
          .to(at::kLong);
    };
    return {y_ - corner(first_draw, height_), x_ - corner(first_draw + 1, width_)};
  }

  /// The paper's η: a positive mound above a negative one, or beside it if it is `turned`.
  at::Tensor mounds(const Place& at, const at::Tensor& side, const at::Tensor& turned) const {
    const auto [y, x] = Place{at::where(turned, at[1], at[0]), at::where(turned, at[0], at[1])};
    const auto half = side.floor_divide(2);
    const auto middle = at::where(y < half, half.floor_divide(2), (side + half).floor_divide(2));
    const auto ring = at::maximum((y - middle).abs(), (x - half).abs()).clamp_max(half + 1);
    const auto terms = at::arange(1, height_ + 2, offset_.options()).pow(order_ == 1 ? -4 : -2);
    const auto sums = at::constant_pad_nd(terms.cumsum(0), {1, 0});
    const auto heights = (sums.index({half + 1}) - sums.index({ring})) * inside(at, side);
    return unit(unit(heights * (y < half)) - unit(heights * (y >= half)));
  }

  at::Tensor grid_of_mounds() const {
    const int64_t side = std::max<int64_t>(std::min(height_, width_) / 5, 1);
    const auto [down, across] = std::pair(height_ / side, width_ / side);
    const auto [y, x] = Place{y_ - height_ % side / 2, x_ - width_ % side / 2};
    const auto tiled = (y >= 0) & (y < down * side) & (x >= 0) & (x < across * side);
    const auto tile = (y.floor_divide(side) * across + x.floor_divide(side)) * tiled;
    // In L1 the scale counts, and each tile has a length of 1.
    return sign(channel_ * down * across + tile) * (order_ == 1 ? down * across : 1) *
           mounds({at::where(tiled, y % side, -1), x % side}, at::full_like(queries_, side),
                  coin(tile, 1));
  }

  at::Tensor offset_;
  double order_;
  int64_t height_;
  int64_t width_;
  /// The queries made after the first, on the schedule's scale; negative at the start.
  at::Tensor queries_;
  at::Tensor y_;
  at::Tensor x_;
  at::Tensor channel_;
  at::Tensor uniform_;
};

at::Tensor projected_in_l1(const at::Tensor& points, const Slots& slots, const Threat& threat) {
  const auto& clean = slots.batch.images;
  const auto radii = threat.within(slots.batch).radii(clean).unsqueeze(1) * (1 - 1e-6);
  return threat.ball()
      .project_in_box(clean.flatten(1), points.flatten(1), radii)
      .view(clean.sizes());
}

}  // namespace

void SquareState::propose(const Slots& slots, const Threat& threat, kernels::RngKey rng,
                          int64_t schedule) {
  const auto& clean = slots.batch.images;
  best = at::where(by_sample(accepted, best), proposal, best);
  const auto offset = as_maps(best.to(at::kDouble) - clean);
  const auto eps = by_sample(threat.within(slots.batch).radii(clean), offset);
  const double order = threat.ball().order().value();
  const Sampler sampler(offset, slots.iteration, rng, draws, schedule, order);
  const auto next =
      clean + (std::isinf(order) ? sampler.linf(eps) : sampler.l1_or_l2(eps)).view(clean.sizes());
  proposal =
      (order == 1 ? projected_in_l1(next, slots, threat) : next.clamp(0, 1)).to(clean.dtype());
}

void SquareState::propose_fused(const Slots& slots, const Threat& threat, kernels::RngKey rng,
                                int64_t schedule) {
  using kernels::elements;
  const auto clean = as_maps(slots.batch.images);
  const double order = threat.ball().order().value();
  const auto size = [&](int axis) { return static_cast<int>(clean.size(axis)); };
  const auto values = c10::checked_convert<int>(kernels::row_width(clean), "int");
  AT_DISPATCH_FLOATING_TYPES(clean.scalar_type(), "Square", [&] {
    const kernels::bodies::SquareProposal<scalar_t> body{elements<scalar_t>(proposal),
                                                         elements<scalar_t>(best),
                                                         elements<bool>(accepted),
                                                         elements<scalar_t>(clean),
                                                         elements<int64_t>(draws),
                                                         elements<int64_t>(slots.iteration),
                                                         size(1),
                                                         size(2),
                                                         size(3),
                                                         rng.key(),
                                                         std::isinf(order),
                                                         threat.eps(),
                                                         elements<double>(slots.batch.radii),
                                                         schedule,
                                                         {order == 1}};
    kernels::launch(body, clean.device(), clean.size(0), values);
  });
  if (order == 1) proposal = projected_in_l1(proposal, slots, threat);
}

void SquareOptions::visit(Fields& field) {
  field("steps", steps, "queries in each run, not counting the first query")
      .at_least(1)
      .at_most(1e7);
  field("restarts", restarts, "number of runs from new starts; 1 means one run")
      .at_least(1)
      .at_most(1e4);
  field("rescale_schedule", rescale_schedule,
        "shrink the windows as far in a run as AutoAttack does in 10000 queries");
  visit_access(field, fast_path, nullptr);
}

Square::Square(const Threat& threat, const Options& options)
    : IterativeAttack(threat, {.fast_path = options.fast_path}, options.seed,
                      {.iterations = checked(options).steps + 1,
                       .steps = options.steps,
                       .restarts = options.restarts}),
      schedule_(options.rescale_schedule ? options.steps : kSquareSchedule) {
  threat.order("Square", {HUGE_VAL, 2, 1});
}

SquareState Square::begin(const Slots& slots, const Run& run, const Search& /*search*/) const {
  const auto& [clean, labels] = std::tie(slots.batch.images, slots.batch.labels);
  return {clean.clone(), clean.clone(), at::full_like(labels, -HUGE_VAL, at::kDouble),
          at::zeros_like(labels, at::kBool), run.draws(slots)};
}

// Algorithm 1 of the paper.
Square::Trial Square::iterate(SquareState& state, const Slots& slots, const Search& search) const {
  const auto& batch = slots.batch;
  const auto rng = search.rng / 2;
  // In a window of one pixel, the mound and the offset may cancel, and rounding decides the rest.
  const auto maps = as_maps(batch.images);
  const bool is_line = std::min(maps.size(2), maps.size(3)) == 1;
  update_verified(
      "Square", state, [&](SquareState& own) { own.propose(slots, threat(), rng, schedule_); },
      [&](SquareState& own) { own.propose_fused(slots, threat(), rng, schedule_); },
      is_line ? 1 : kCheckedUses);
  if (batch.mask.defined()) {
    // Where pixels share a budget, the others get what the mask takes away.
    const auto allowed = threat().within(batch);
    state.proposal = threat().ball().bounds_each_pixel()
                         ? allowed.project(batch.images, state.proposal)
                         : allowed.on_surface(batch.images, state.proposal - batch.images);
  }
  const auto logits = search.model.logits_after_small_changes(state.proposal, slots.samples);
  const auto score = Margin{}(logits, batch, {});
  state.accepted = score > state.score;
  state.score = at::fmax(score, state.score);
  return {state.proposal, goal_met(logits, batch)};
}

}  // namespace temper::attacks
