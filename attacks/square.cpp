#include <temper/attacks/square.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kSquareAdded = attacks().add<Square>("square", "a random search that needs no gradient");

}  // namespace

void SquareOptions::visit(Fields& field) {
  field("steps", steps, "queries in each run, after the first").at_least(1).at_most(1e7);
  field("restarts", restarts, "runs, the first included").at_least(1).at_most(1e4);
  visit_access(field, fast_path, nullptr);
}

Square::Square(const Threat& threat, const Options& options)
    : PooledAttack(threat, {.fast_path = options.fast_path}, options.seed,
                   {checked(options).steps + 1, options.restarts, 0, true, /*scoring=*/1}) {}

void Square::begin(Pool& pool, kernels::Stream /*stream*/) const {
  pool["best"] = pool["images"].clone();
  pool["proposal"] = pool["images"].clone();
  pool["accepted"] = at::zeros_like(pool["labels"], at::kBool);
  pool["score"] = at::full_like(pool["labels"], -HUGE_VAL, at::kDouble);
}

PooledAttack::Trial Square::iterate(Pool& pool, const Victim& victim,
                                    const Objective& /*objective*/, kernels::Stream stream) const {
  kernels::SquareState state{pool["proposal"], pool["best"]};
  square_update(state, pool["accepted"], pool["images"], pool["iteration"], stream / 2,
                pool["draws"], threat().norm(), threat().eps(), pool["radii"]);
  if (pool["mask"].defined()) {  // in L2, what the mask takes away goes to the other pixels
    const auto narrowed = threat().within(pool.batch());
    state.proposal = threat().norm() == Norm::l2
                         ? narrowed.on_surface(pool["images"], state.proposal - pool["images"])
                         : narrowed.project(pool["images"], state.proposal);
  }
  pool["proposal"] = state.proposal;
  pool["best"] = state.best;

  const auto logits = victim.logits(state.proposal);
  const auto score = Margin{}(logits, pool.batch(), {});
  pool["accepted"] = score > pool["score"];
  pool["score"] = at::fmax(score, pool["score"]);
  return {state.proposal, goal_met(logits, pool.batch()), {}};
}

}  // namespace temper::attacks
