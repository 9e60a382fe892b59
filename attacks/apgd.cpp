#include <temper/attacks/apgd.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kApgdAdded = attacks().add<Apgd>("apgd-ce", "Auto-PGD on the cross-entropy");
const bool kApgdDlrAdded = attacks().add<ApgdDlr>("apgd-dlr", "Auto-PGD on the DLR loss");
const bool kTargetedApgdAdded =
    attacks().add<TargetedApgd>("apgd-t", "Auto-PGD towards each runner-up");

}  // namespace

void ApgdOptions::visit(Fields& field) {
  field("steps", steps, "gradient steps in each run").at_least(1).at_most(1e6);
  field("restarts", restarts, "runs, the first included").at_least(1).at_most(1e4);
  field("stop_at_success", stop_at_success, "leave each sample at its first success");
  visit_access(field, fast_path, &eot);
}

void TargetedApgdOptions::visit(Fields& field) {
  ApgdOptions::visit(field);
  field("targets", targets, "runners-up to aim at").at_least(1).at_most(1e3);
}

Apgd::Apgd(const Threat& threat, const Options& options, std::shared_ptr<const Objective> fixed,
           int64_t targets)
    : PooledAttack(threat, {.fast_path = options.fast_path, .eot = options.eot}, options.seed,
                   {options.steps + 1, options.restarts, targets,
                    options.stop_at_success && options.eot == 1, /*scoring=*/1}),
      steps_(options.steps),
      fixed_(std::move(fixed)) {}

void Apgd::begin(Pool& pool, kernels::Stream stream) const {
  const auto& clean = pool["images"];
  // Another branch for DLR, so that a suite's runs start from different points.
  pool["point"] = threat()
                      .within(pool.batch())
                      .point_on_surface(clean, stream / (fixed_ ? 1 : 0), pool["draws"]);
  for (const char* column : {"previous", "best", "best_gradient"})
    pool[column] = pool["point"].clone();
  pool["progress"] =
      at::zeros({pool.size(), kernels::kApgdNumbers}, clean.options().dtype(at::kDouble));
}

PooledAttack::Trial Apgd::iterate(Pool& pool, const Victim& victim, const Objective& objective,
                                  kernels::Stream /*stream*/) const {
  const auto probe =
      victim.probe(pool["point"], fixed_ ? *fixed_ : objective, aimed(pool), pool["clean_logits"]);
  kernels::ApgdState state{pool["previous"], pool["best"], pool["best_gradient"], pool["progress"]};
  const auto next = apgd_update(state, probe, pool["images"], pool["iteration"], steps_,
                                threat().norm(), threat().eps(), pool["radii"]);
  pool["point"] =
      pool["mask"].defined() ? next.point.where(pool["mask"], pool["images"]) : next.point;
  pool["previous"] = state.previous;
  pool["best"] = state.best;
  pool["best_gradient"] = state.best_gradient;
  pool["progress"] = state.progress;
  return {probe.point, goal_met(probe.logits, pool.batch()), next.stalled};
}

}  // namespace temper::attacks
