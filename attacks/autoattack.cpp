#include <temper/attacks/autoattack.h>
#include <temper/attacks/cascade.h>

#include <ATen/ATen.h>

namespace temper::attacks {

std::vector<std::string> stages_of(Version version) {
  if (version == Version::rand) return {"apgd-ce", "apgd-dlr"};
  if (version == Version::fast) return {"apgd-ce", "apgd-t"};
  return {"apgd-ce", "apgd-t", "fab-t", "square"};
}

void set_suite_options(const std::string& attack, const NormBall& ball, const Fields& options) {
  if (ball.order() != 1) return;
  if (attack == "apgd-ce") options.set("restarts", int64_t{5});
  if (attack == "apgd-t") options.set("targets", int64_t{5});
}

AutoAttack::AutoAttack(const Threat& threat, const Options& options)
    : Attack(threat, {.fast_path = false}, options.seed) {
  for (const auto& name : stages_of(options.version)) {
    const auto blueprint = attacks().find(name);
    set_suite_options(name, threat.ball(), blueprint.fields);
    blueprint.fields.set("fast_path", options.fast_path);
    blueprint.fields.set("eot",
                         options.eot.value_or(options.version == Version::rand ? kEotPasses : 1));
    stages_.push_back(blueprint.build(threat));
  }
}

kernels::StepResult AutoAttack::search(const AttackedModel& attacked, const nn::Batch& batch,
                                       const Objective& /*objective*/, kernels::RngKey rng,
                                       const at::Tensor& samples) const {
  auto keyed = batch;
  keyed.key = nn::DrawKey{rng.key(), 0, samples};
  keyed.trusted = true;
  const Cascade cascade{attacked.model(),
                        [&](const at::Tensor& rows) { return keyed.select(rows); }, batch.size()};
  SampleResults results(batch.size(), batch.images.clone());
  cascade.run_stage(nullptr, results.awaiting(0), results, [](double /*done*/) {});
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    const auto robust = results.awaiting(stage + 1);
    cascade.run_stage(stages_[stage].get(), robust, results, [&](double done) {
      attacked.advance((static_cast<double>(stage) + done / static_cast<double>(robust.numel())) /
                       static_cast<double>(stages_.size()));
    });
  }
  attacked.add_steps(at::arange(batch.size()), results.steps());
  return {results.images(),
          results.column(&SampleResult::bad_gradient).to(batch.images.device(), at::kBool)};
}

}  // namespace temper::attacks
