#include <temper/attacks/autoattack.h>

#include <ATen/ATen.h>

namespace temper::attacks {

std::vector<std::string> stages_of(Version version) {
  if (version == Version::rand) return {"apgd-ce", "apgd-dlr"};
  if (version == Version::fast) return {"apgd-ce", "apgd-t"};
  return {"apgd-ce", "apgd-t", "fab-t", "square"};
}

AutoAttack::AutoAttack(const Threat& threat, const Options& options)
    : Attack(threat, {.fast_path = false}, options.seed) {
  for (const auto& name : stages_of(options.version)) {
    const auto blueprint = attacks().find(name);
    blueprint.fields.set("fast_path", options.fast_path);
    if (options.version == Version::rand) blueprint.fields.set("eot", kEotPasses);
    stages_.push_back(blueprint.build(threat));
  }
}

kernels::Stepped AutoAttack::search(const Victim& victim, const nn::Batch& batch,
                                    const Objective& /*objective*/, kernels::Stream stream,
                                    const at::Tensor& samples) const {
  auto keyed = batch;
  keyed.key = nn::DrawKey{stream.key(), 0, samples};
  keyed.trusted = true;
  kernels::Stepped found{batch.images.clone(), at::zeros_like(batch.labels, at::kBool)};
  auto robust = rows_where(~goal_met(victim.plain_logits(batch.images), batch));
  for (size_t stage = 0; stage < stages_.size() && robust.numel() > 0; ++stage) {
    const auto result =
        stages_[stage]->run(victim.model(), keyed.select(robust), CrossEntropy{}, [&](double done) {
          victim.advance((static_cast<double>(stage) + done) / static_cast<double>(stages_.size()));
          return true;
        });
    victim.add_steps(robust, result.steps);
    found.point.index_put_({robust.index({result.success})},
                           result.adversarial.index({result.success}));
    found.stalled.index_fill_(0, robust.index({result.stalled}), true);
    robust = robust.index({~result.success});
  }
  return found;
}

}  // namespace temper::attacks
