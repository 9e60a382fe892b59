#include <temper/attacks/cascade.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

struct StageQueue final : Queue {
  StageQueue(const Cascade& cascade, const Attack* attack, at::Tensor samples,
             SampleResults& results, const std::function<void(double)>& progress)
      : cascade(cascade),
        attack(attack),
        samples(std::move(samples)),
        results(results),
        progress(progress) {}

  nn::Batch take(int64_t count) override {
    const auto next = samples.slice(0, taken, taken + count);
    taken += next.numel();
    return next.numel() > 0 ? cascade.fetch(next) : nn::Batch{next};
  }

  void finish(const at::Tensor& positions, const Result& found) override {
    if (positions.numel() == 0) return;
    const auto done = samples.index({positions});
    auto judged = found;
    if (cascade.surrogate && attack) {
      judged = judge(attack->threat(), cascade.fetch(done), {found.adversarial, found.bad_gradient},
                     plain_logits(cascade.model, found.adversarial));
      if (found.passes.defined()) judged.passes = found.passes + cascade.model.draws();
    }
    results.record(done, judged);
    finished += done.numel();
  }

  void advance(double unfinished) override { progress(static_cast<double>(finished) + unfinished); }

  const Cascade& cascade;
  const Attack* attack;
  at::Tensor samples;
  SampleResults& results;
  const std::function<void(double)>& progress;
  int64_t taken = 0;
  int64_t finished = 0;
};

}  // namespace

void Cascade::run_stage(const Attack* attack, const at::Tensor& samples, SampleResults& results,
                        const std::function<void(double)>& progress) const {
  StageQueue queue(*this, attack, samples, results, progress);
  if (attack) return attack->drain(surrogate.value_or(model), queue, batch_size, CrossEntropy{});
  for (auto batch = queue.take(batch_size); batch.size() > 0; batch = queue.take(batch_size)) {
    const auto logits = plain_logits(model, batch.images);
    if (on_clean) on_clean(batch.images, logits);
    queue.finish(
        at::arange(queue.finished, queue.taken),
        judge(Threat::linf(0), batch, {batch.images, at::zeros_like(batch.labels)}, logits));
    queue.advance(0);
  }
}

}  // namespace temper::attacks
