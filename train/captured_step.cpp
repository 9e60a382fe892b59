#include <temper/train/captured_step.h>

namespace temper::train {

Capture choose_capture(const Recipe& recipe, const nn::Model& model,
                       const defenses::Defense& defense, const Optimizer& optimizer,
                       int64_t ranks) {
  const auto parameters = model.parameters();
  if (parameters.empty() ||
      kernels::gpu_level(parameters.front().device()) < kernels::GpuLevel::graphs ||
      !model.has_fixed_structure() || !defense.capturable())
    return Capture::nothing;
  const bool scales_loss = recipe.training_precision() == nn::Precision::fp16;
  if (ranks == 1 && !scales_loss && optimizer.capturable()) return Capture::step;
  // These communicate, or need reduced gradients, in the middle of the passes.
  const bool interrupted =
      ranks > 1 && (recipe.parallel.sync_batch_norm || recipe.parallel.unused_parameters);
  const bool repeats =
      defense.backward_passes(std::numeric_limits<int64_t>::max()) > 1 || optimizer.takes_closure();
  return interrupted || repeats ? Capture::nothing : Capture::gradients;
}

StepResults CapturedStep::run(const nn::PendingBatch& batch, const dist::Shard& shard,
                              const ScheduleState& now, int64_t variant, const Work& work) {
  if (batch.name.empty() || shard.size == 0) return work(batch.make(batch.inputs), now);
  auto name = c10::str(batch.name, ", ", shard.size, " from ", shard.begin, " of ", shard.total,
                       " ", now.radius < 1, " ", variant, " ");
  model_->apply([&](const torch::nn::Module& layer) { name += layer.is_training() ? 't' : 'e'; });
  for (const auto& parameter : model_->parameters()) name += parameter.requires_grad() ? '+' : '-';

  auto& terms = terms_[name];
  auto inputs = batch.inputs;
  inputs.push_back(now.on_device);
  const auto flat = [&terms, make = batch.make, now, work](const kernels::TensorVector& given) {
    auto present = now;
    present.on_device = given.back();
    const auto results = work(make(given), present);
    kernels::TensorVector outputs{results.loss};
    terms.clear();
    for (const auto& [term, sums] : results.terms) {
      terms.push_back(term);
      outputs.push_back(sums);
    }
    outputs.insert(outputs.end(), results.gradients.begin(), results.gradients.end());
    return outputs;
  };
  const auto outputs = replays_.run(name, inputs, flat, state_);
  auto next = outputs.begin();
  StepResults results{*next++};
  for (const auto& term : terms) results.terms[term] = *next++;
  results.gradients.assign(next, outputs.end());
  return results;
}

}  // namespace temper::train
