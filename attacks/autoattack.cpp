#include <temper/attacks/autoattack.h>
#include <temper/attacks/cascade.h>

#include <ATen/ATen.h>

namespace temper::attacks {

std::vector<AttackChoice> stages_of(Version version, const NormBall& ball) {
  std::vector<AttackChoice> stages{{"apgd-ce"}, {"apgd-t"}, {"fab-t"}, {"square"}};
  if (ball.order() == 1) {
    stages[0].options["restarts"] = 5;
    stages[1].options["targets"] = 5;
  }
  if (version != Version::standard) stages.resize(2);
  if (version == Version::rand) {
    stages[1] = {"apgd-dlr"};
    for (auto& stage : stages) stage.options["eot"] = kEotPasses;
  }
  return stages;
}

AutoAttack::AutoAttack(const Threat& threat, const Options& options)
    : Attack(threat, {.fast_path = false}, options.seed) {
  for (const auto& stage : stages_of(options.version, threat.ball())) {
    const auto blueprint = attacks().find(stage.name, stage.options);
    blueprint.fields.set("fast_path", options.fast_path);
    if (options.eot) blueprint.fields.set("eot", *options.eot);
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
  attacked.add_passes(at::arange(batch.size()), results.passes().sum(1));
  return {results.images(),
          results.column(&SampleResult::bad_gradient).to(batch.images.device(), at::kBool)};
}

}  // namespace temper::attacks
