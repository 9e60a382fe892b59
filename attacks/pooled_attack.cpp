#include <temper/attacks/pooled_attack.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// One batch as a queue.
struct WholeBatch final : Queue {
  WholeBatch(const Victim& attacked, const nn::Batch& batch)
      : victim(attacked),
        waiting(batch),
        found{at::empty_like(batch.images), at::empty_like(batch.labels, at::kBool)} {}

  nn::Batch take(int64_t /*count*/) override {
    return std::exchange(waiting, {waiting.images.slice(0, 0, 0)});
  }

  void finish(const at::Tensor& tickets, const Result& result) override {
    found.point.index_put_({tickets}, result.adversarial);
    found.stalled.index_put_({tickets}, result.stalled);
    victim.add_steps(tickets, result.steps);
    finished += static_cast<double>(tickets.numel());
  }

  void advance(double samples) override {
    victim.advance((finished + samples) / static_cast<double>(found.stalled.numel()));
  }

  const Victim& victim;
  nn::Batch waiting;
  kernels::Stepped found;
  double finished = 0;
};

}  // namespace

class PooledAttack::Drainer {
 public:
  Drainer(const PooledAttack& attack, const Victim& victim, const Objective& objective,
          kernels::Stream stream, Queue& queue)
      : attack_(attack),
        plan_(attack.plan_),
        victim_(victim),
        objective_(objective),
        stream_(stream),
        queue_(queue) {}

  void run(const nn::Batch& first, int64_t capacity) {
    admit(first);
    for (bool more = true; pool_.size() > 0;) {
      iterate();
      if (more && pool_.size() < capacity) {
        const auto batch = queue_.take(capacity - pool_.size());
        more = batch.size() > 0;
        if (more) admit(attack_.admitted(batch));
      }
      queue_.advance(pool_.size() == 0 ? 0 : work_done());
    }
  }

 private:
  int64_t runs() const { return plan_.restarts * std::max<int64_t>(1, attack_.targets(pool_)); }

  double work_done() const {
    const auto iterations = (pool_["run"] * plan_.iterations + pool_["iteration"]).sum();
    return iterations.item<double>() / static_cast<double>(runs() * plan_.iterations);
  }

  void admit(const nn::Batch& batch) {
    if (plan_.targets > 0 && batch.targets.defined()) {
      refuse(
          "this attack chooses its own targets; leave out the batch's, or use PGD or plain APGD");
    }
    Pool fresh;
    fresh.set_batch(batch);
    fresh["clean_logits"] = victim_.logits(batch.images);
    fresh["draws"] = batch.key.value().samples;
    fresh["tickets"] = at::arange(batch.size(), batch.labels.options()) + taken_;
    fresh["run"] = at::zeros_like(batch.labels);
    fresh["stalled"] = at::zeros_like(batch.labels, at::kBool);
    taken_ += batch.size();
    start_run(fresh);
  }

  void start_run(Pool& pool) {
    pool["iteration"] = at::zeros_like(pool["run"]);
    if (!plan_.stop_at_success) {
      pool["found"] = at::zeros_like(pool["stalled"]);
      pool["last_found"] = pool["images"];
    }
    attack_.begin(pool, stream_);
    pool_.append(pool);
  }

  void iterate() {
    auto trial = attack_.iterate(pool_, victim_, objective_, stream_);
    if (trial.stalled.defined()) pool_["stalled"] = pool_["stalled"] | trial.stalled;
    pool_["iteration"] = pool_["iteration"] + 1;
    const auto over = pool_["iteration"] == plan_.iterations;
    if (!plan_.stop_at_success) {
      trial.points = pool_["last_found"] =
          at::where(by_sample(trial.promising, trial.points), trial.points, pool_["last_found"]);
      pool_["found"] = pool_["found"] | trial.promising;
      trial.promising = pool_["found"] & over;
    }
    if ((trial.promising | over).any().item<bool>()) settle(trial, over);
  }

  void settle(const Trial& trial, const at::Tensor& over) {
    const auto last = over & (pool_["run"] == runs() - 1);
    const auto judged = trial.promising | last;
    auto leaving = last.clone();
    if (judged.any().item<bool>()) {
      const Pool some = pool_.where(judged);
      const auto points = at::where(by_sample(trial.promising.index({judged}), some["best"]),
                                    trial.points.index({judged}), some["best"]);
      const auto verdict = judge(attack_.threat(), some.batch(), {points, some["stalled"]},
                                 victim_.plain_logits(points));
      const auto done = verdict.success | last.index({judged});
      leaving.index_put_({judged}, done);
      const auto of_done = [&](const at::Tensor& column) { return column.index({done}); };
      queue_.finish(
          of_done(some["tickets"]).cpu(),
          {of_done(verdict.adversarial), of_done(verdict.success), of_done(verdict.distance),
           of_done(verdict.stalled), of_done(verdict.prediction),
           of_done(some["run"] * (plan_.iterations - plan_.scoring) + some["iteration"] -
                   plan_.scoring)});
    }
    Pool again = pool_.where(over & ~leaving);
    pool_ = pool_.where(~over & ~leaving);
    if (again.size() == 0) return;
    constexpr int64_t kAboveAnyIndex = int64_t{1} << 40;
    again["run"] = again["run"] + 1;
    again["draws"] = again["draws"] + kAboveAnyIndex;
    start_run(again);
  }

  const PooledAttack& attack_;
  const Plan& plan_;
  const Victim& victim_;
  const Objective& objective_;
  kernels::Stream stream_;
  Queue& queue_;
  Pool pool_;
  int64_t taken_ = 0;
};

void PooledAttack::drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
                         const Objective& objective) const {
  if (threat().eps() == 0) return Attack::drain(model, queue, batch_size, objective);
  const c10::InferenceMode differentiable(false);
  const auto taken = queue.take(batch_size);
  if (taken.size() == 0) return;
  const auto first = admitted(taken);
  const Victim victim(model, first.images, access());
  Drainer(*this, victim, objective, stream_for(first), queue).run(first, batch_size);
}

kernels::Stepped PooledAttack::search(const Victim& victim, const nn::Batch& batch,
                                      const Objective& objective, kernels::Stream stream,
                                      const at::Tensor& samples) const {
  auto keyed = batch;
  keyed.key = nn::DrawKey{.samples = samples};
  WholeBatch queue(victim, keyed);
  Drainer(*this, victim, objective, stream, queue).run(queue.take(batch.size()), batch.size());
  return queue.found;
}

int64_t PooledAttack::targets(const Pool& pool) const {
  return std::min(plan_.targets, pool["clean_logits"].size(1) - 1);
}

nn::Batch PooledAttack::aimed(const Pool& pool) const {
  auto batch = pool.batch();
  if (plan_.targets == 0) return batch;
  const auto others = pool["clean_logits"].scatter(1, batch.labels.unsqueeze(1), -HUGE_VAL);
  const auto runners_up = std::get<1>(others.topk(targets(pool), 1));
  batch.targets = runners_up.gather(1, (pool["run"] % targets(pool)).unsqueeze(1)).squeeze(1);
  return batch;
}

}  // namespace temper::attacks
