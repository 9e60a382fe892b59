#include <temper/attacks/fab.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

const bool kFabAdded =
    attacks().add<TargetedFab>("fab-t", "the targeted fast adaptive boundary attack");

}  // namespace

void FabOptions::visit(Fields& field) {
  field("steps", steps, "gradient steps in each run").at_least(1).at_most(1e6);
  field("restarts", restarts, "runs for each target, the first included").at_least(1).at_most(1e4);
  field("targets", targets, "runners-up to aim at").at_least(1).at_most(1e3);
  visit_access(field, fast_path, &eot);
}

TargetedFab::TargetedFab(const Threat& threat, const Options& options)
    : PooledAttack(threat, {.fast_path = options.fast_path, .eot = options.eot}, options.seed,
                   {checked(options).steps, options.restarts, options.targets, options.eot == 1}) {}

void TargetedFab::begin(Pool& pool, kernels::Stream stream) const {
  const auto& clean = pool["images"];
  const auto restarted = by_sample(pool["run"] >= targets(pool), clean);
  auto halved = pool.batch();
  if (halved.radii.defined()) halved.radii = halved.radii / 2;
  const auto halfway = Threat(threat().norm(), threat().eps() / 2).within(halved);
  pool["point"] =
      at::where(restarted, halfway.point_on_surface(clean, stream, pool["draws"]), clean);
  pool["best"] = clean;
}

PooledAttack::Trial TargetedFab::iterate(Pool& pool, const Victim& victim,
                                         const Objective& /*objective*/,
                                         kernels::Stream /*stream*/) const {
  constexpr double kPullBack = 0.9;
  const auto& clean = pool["images"];
  auto next = fab_update(victim.probe(pool["point"], TargetLead{}, aimed(pool), {}), clean,
                         threat().norm());
  if (pool["mask"].defined()) next.point = next.point.where(pool["mask"], clean);
  const auto wrong = goal_met(victim.logits(next.point), pool.batch());
  pool["point"] =
      at::where(by_sample(wrong, clean), clean + kPullBack * (next.point - clean), next.point);
  return {next.point,
          wrong & (next.distance <= threat().within(pool.batch()).radii(clean).to(clean.dtype())),
          next.stalled};
}

}  // namespace temper::attacks
