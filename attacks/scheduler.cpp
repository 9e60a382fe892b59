#include <temper/attacks/scheduler.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// One batch as a queue.
struct WholeBatch final : Queue {
  WholeBatch(const AttackedModel& attacked, const nn::Batch& batch)
      : attacked(attacked),
        waiting(batch),
        found{at::empty_like(batch.images), at::empty_like(batch.labels, at::kBool)} {}

  nn::Batch take(int64_t /*count*/) override {
    return std::exchange(waiting, {waiting.images.slice(0, 0, 0)});
  }

  void finish(const at::Tensor& positions, const Result& result) override {
    found.point.index_put_({positions}, result.adversarial);
    found.bad_gradient.index_put_({positions}, result.bad_gradient);
    attacked.add_steps(positions, result.steps);
    attacked.add_passes(positions, result.passes);
    finished += static_cast<double>(positions.numel());
  }

  void advance(double samples) override {
    attacked.advance((finished + samples) / static_cast<double>(found.bad_gradient.numel()));
  }

  const AttackedModel& attacked;
  nn::Batch waiting;
  kernels::StepResult found;
  double finished = 0;
};

at::Tensor rows_of(const at::Tensor& column, const at::Tensor& rows) {
  return column.defined() ? column.index_select(0, rows) : column;
}

at::Tensor where_sample(const at::Tensor& holds, const at::Tensor& points,
                        const at::Tensor& others) {
  return at::where(by_sample(holds, points), points, others);
}

/// An objective of someone else's may read all of a batch.
bool reads_only_tensors(const Objective& objective) {
  const auto& kind = typeid(objective);
  return kind == typeid(CrossEntropy) || kind == typeid(Margin) || kind == typeid(Dlr) ||
         kind == typeid(KlFromClean);
}

}  // namespace

/// The slots with all that the scheduler keeps of them.
struct ActiveSlots : Slots {
  at::Tensor positions = {};
  at::Tensor run = {};
  at::Tensor bad_gradient = {};
  at::Tensor passes = {};
  /// Whether this run has had its last iteration.
  at::Tensor over = {};
  /// Whether this run has had a promising point, and the last such point. Both are used only
  /// without `stop_at_success`.
  at::Tensor found = {};
  at::Tensor last_found = {};
  /// The best end of a run so far.
  at::Tensor best = {};
  at::Tensor best_score = {};
  /// When iterations run in bursts, the point that a slot's run ends with, if the last burst has
  /// reached that end.
  at::Tensor ending = {};
  kernels::TensorVector state = {};

  int64_t size() const { return samples.defined() ? samples.size(0) : 0; }

  std::vector<at::Tensor*> columns() {
    std::vector all{&samples,    &clean_logits, &iteration, &runner_up,  &positions,
                    &run,        &bad_gradient, &found,     &last_found, &best,
                    &best_score, &ending,       &over,      &passes};
    std::ranges::copy(batch.columns(), std::back_inserter(all));
    if (batch.key) all.push_back(&batch.key->samples);
    for (auto& tensor : state) all.push_back(&tensor);
    return all;
  }

  ActiveSlots where(const at::Tensor& holds) const {
    const auto rows = rows_where(holds);
    ActiveSlots chosen = *this;
    if (rows.size(0) == size()) return chosen;
    for (auto* column : chosen.columns()) *column = rows_of(*column, rows);
    return chosen;
  }

  kernels::TensorVector tensors() {
    kernels::TensorVector all;
    for (const auto* column : columns()) all.push_back(*column);
    return all;
  }

  void assign(const kernels::TensorVector& all) {
    for (size_t i = 0; auto* column : columns()) *column = all[i++];
  }

  void append(ActiveSlots more) {
    if (size() == 0) {
      *this = std::move(more);
      return;
    }
    const auto added = more.columns();
    for (size_t i = 0; auto* column : columns()) {
      if (const auto* rows = added[i++]; column->defined()) *column = at::cat({*column, *rows});
    }
  }
};

nn::Batch Slots::aimed() const {
  auto with_targets = batch;
  if (runner_up.defined()) with_targets.targets = runner_up;
  return with_targets;
}

class ScheduledAttack::Scheduler {
 public:
  /// Without `judges_failures`, a sample that has had all its runs leaves without a verdict.
  Scheduler(const ScheduledAttack& attack, const Search& search, Queue& queue, bool judges_failures)
      : attack_(attack),
        plan_(attack.plan_),
        search_(search),
        queue_(queue),
        judges_failures_(judges_failures) {
    if (!plan_.stop_at_success || !search.model.capturable() || !attack.iterates_on_device(search))
      return;
    constexpr int64_t kLongestBurst = 20;
    const int64_t bursts = (plan_.iterations + kLongestBurst - 1) / kLongestBurst;
    burst_ = (plan_.iterations + bursts - 1) / bursts;
  }

  void run(const nn::Batch& first, const at::Tensor& samples, int64_t capacity) {
    admit(first, samples);
    for (bool more = true; slots_.size() > 0;) {
      burst_ > 1 ? iterate_in_burst() : iterate();
      if (more && slots_.size() < capacity) {
        auto batch = queue_.take(capacity - slots_.size());
        more = batch.size() > 0;
        if (more) batch = attack_.admitted(batch);
        if (more) admit(batch, batch.key.value().samples);
      }
      queue_.advance(slots_.size() == 0 ? 0 : work_done());
    }
  }

 private:
  int64_t runs() const { return plan_.restarts * targets_; }

  at::Tensor iterations_done() const {
    return (slots_.run * plan_.iterations + slots_.iteration).sum();
  }

  double work_done() {
    const auto iterations = known_iterations_ ? *std::exchange(known_iterations_, {})
                                              : iterations_done().item<int64_t>();
    return static_cast<double>(iterations) / static_cast<double>(runs() * plan_.iterations);
  }

  /// Whether any slot needs the host. If none does, this is its only wait.
  bool needs_attention(const at::Tensor& slots) {
    const auto news = at::stack({slots.sum(), iterations_done()}).cpu();
    const auto* numbers = news.const_data_ptr<int64_t>();
    if (numbers[0] == 0) known_iterations_ = numbers[1];
    return numbers[0] > 0;
  }

  /// Returns `work()`, and gives each of the slots, or each that is `active`, its share of the
  /// passes.
  auto counted(ActiveSlots& some, const auto& work, const at::Tensor& active = {}) const {
    const int64_t before = search_.model.pass_count();
    auto result = work();
    const double share =
        static_cast<double>(search_.model.pass_count() - before) / static_cast<double>(some.size());
    some.passes = active.defined() ? some.passes.add(active, share) : some.passes + share;
    return result;
  }

  void admit(const nn::Batch& batch, const at::Tensor& samples) {
    known_iterations_.reset();
    if (plan_.targets > 0 && batch.targets.defined())
      refuse(
          "this attack chooses its own targets; leave out the batch's, or use PGD or plain APGD");
    ActiveSlots fresh{{batch, samples}};
    if (plan_.targets > 0 || search_.objective.compares_with_clean()) {
      const int64_t count = burst_ > 1 ? round_batch_size(batch.size()) : batch.size();
      fresh.clean_logits =
          search_.model.logits(padded_to(batch.images, count)).slice(0, 0, batch.size());
    }
    if (burst_ > 1) fresh.ending = batch.images;
    if (plan_.targets > 0)
      targets_ = std::clamp<int64_t>(fresh.clean_logits.size(1) - 1, 1, plan_.targets);
    fresh.positions = at::arange(taken_, taken_ + batch.size(), batch.labels.options());
    fresh.bad_gradient = at::zeros_like(batch.labels, at::kBool);
    fresh.passes = at::full_like(batch.labels, fresh.clean_logits.defined() ? 1 : 0, at::kDouble);
    fresh.best = batch.images;
    fresh.best_score = at::full_like(batch.labels, -HUGE_VAL, at::kDouble);
    taken_ += batch.size();
    start_run(std::move(fresh), 0);
  }

  void start_run(ActiveSlots some, int64_t number) {
    const auto& labels = some.batch.labels;
    some.run = at::full_like(labels, number);
    some.iteration = at::zeros_like(labels);
    some.over = at::zeros_like(labels, at::kBool);
    if (!plan_.stop_at_success) {
      some.found = at::zeros_like(labels, at::kBool);
      some.last_found = some.batch.images;
    }
    if (plan_.targets > 0) {
      const auto others = some.clean_logits.scatter(1, labels.unsqueeze(1), -HUGE_VAL);
      some.runner_up =
          std::get<1>(others.topk(targets_, 1)).select(1, number % targets_).contiguous();
    }
    some.state = counted(
        some, [&] { return attack_.begin_packed(some, {number, number / targets_}, search_); });
    slots_.append(std::move(some));
  }

  at::Tensor is_over(const ActiveSlots& some, const Trial& trial) const {
    const auto over = some.iteration == plan_.iterations;
    return trial.ends_run.defined() ? over | some.over | trial.ends_run : over;
  }

  void iterate() {
    const auto trial =
        counted(slots_, [&] { return attack_.iterate_packed(slots_.state, slots_, search_); });
    if (trial.bad_gradient.defined())
      slots_.bad_gradient = slots_.bad_gradient | trial.bad_gradient;
    const auto steps = slots_.iteration + (plan_.tries_before_stepping ? 0 : 1);
    slots_.iteration = slots_.iteration + 1;
    const auto over = is_over(slots_, trial);
    const auto none = at::zeros_like(over);
    auto promising = trial.promising.defined() ? trial.promising : none;
    if (!plan_.stop_at_success) {
      slots_.last_found = where_sample(promising, trial.points, slots_.last_found);
      slots_.found = slots_.found | std::exchange(promising, none);
    }
    if (needs_attention(promising | over))
      move_on(over, ~release(slots_, trial.points, promising, none, steps));
  }

  /// Iterations without the host. Runs begin with a burst, so that they all end at the same place
  /// in one; a slot is idle after that. Returns the slots' tensors, and then whether each has had a
  /// promising point, the first and the last of those, and the steps to the first.
  kernels::TensorVector burst(const kernels::TensorVector& given) const {
    ActiveSlots some = slots_;
    some.assign(given);
    // It is none of the inputs, and the graph's key has the host's epoch.
    if (some.batch.key) some.batch.key->epoch_on_device.reset();
    for (auto& tensor : some.state) tensor = tensor.defined() ? tensor.clone() : tensor;
    auto any = at::zeros_like(some.bad_gradient);
    auto [first, last, steps] = std::tuple(some.batch.images, some.batch.images, some.iteration);
    for (int64_t i = 0; i < burst_; ++i) {
      const auto active = ~some.over;
      const auto trial =
          counted(some, [&] { return attack_.iterate_packed(some.state, some, search_); }, active);
      const auto promising = trial.promising & active;
      if (trial.bad_gradient.defined())
        some.bad_gradient = some.bad_gradient | (trial.bad_gradient & active & ~any);
      first = where_sample(any, first, trial.points);
      steps = at::where(any, steps, some.iteration);
      last = where_sample(promising, trial.points, last);
      any = any | promising;
      some.iteration = some.iteration + active;
      some.over = is_over(some, trial);
      if (!plan_.concludes_on_host && i == (plan_.iterations - 1) % burst_)
        some.ending = attack_.conclude_packed(some.state, some, search_).points.clone();
    }
    auto results = some.tensors();
    results.insert(results.end(),
                   {any, first, last, steps + (plan_.tries_before_stepping ? 0 : 1)});
    return results;
  }

  void iterate_in_burst() {
    auto tensors = slots_.tensors();
    for (auto& tensor : tensors) tensor = padded_to(tensor, round_batch_size(slots_.size()));
    tensors = attack_.replayed(search_, slots_.batch, tensors,
                               [this](const auto& given) { return burst(given); });
    for (auto& tensor : tensors)
      tensor = tensor.defined() ? tensor.slice(0, 0, slots_.size()) : tensor;
    slots_.assign(tensors);
    const auto [any, first, last, steps] =
        std::tie(tensors.end()[-4], tensors.end()[-3], tensors.end()[-2], tensors.back());
    const auto over = slots_.over;
    if (!needs_attention(any | over)) return;
    // The first point is the likeliest to fail in full precision, as it has only just crossed over.
    const auto none = at::zeros_like(over);
    const auto left = release(slots_, first, any, none, steps);
    const auto retried = any & ~left & first.ne(last).flatten(1).any(1);
    move_on(over, ~(left |
                    release(slots_, last, retried, none, slots_.iteration.clamp_max(plan_.steps))));
  }

  void move_on(const at::Tensor& over, const at::Tensor& staying) {
    auto ended = slots_.where(over & staying);
    slots_ = slots_.where(~over & staying);
    if (ended.size() > 0) end_run(std::move(ended));
  }

  void end_run(ActiveSlots ended) {
    auto [points, promising, unused, score, ends_run] =
        burst_ > 1 && !plan_.concludes_on_host
            ? Trial{ended.ending}
            : counted(ended, [&] { return attack_.conclude_packed(ended.state, ended, search_); });
    const auto last = ended.run == runs() - 1;
    if (!promising.defined()) promising = at::zeros_like(last);
    ended.best =
        score.defined() ? where_sample(score > ended.best_score, points, ended.best) : points;
    if (score.defined()) ended.best_score = at::fmax(score, ended.best_score);
    if (!plan_.stop_at_success) {
      points = where_sample(ended.found, ended.last_found, points);
      promising = promising | ended.found;
    }
    const auto staying =
        ~release(ended, where_sample(promising, points, ended.best), promising, last,
                 ended.iteration.where(ended.iteration < plan_.iterations, plan_.steps));
    const auto numbers =
        std::get<0>(at::_unique(ended.run.index({staying}).cpu(), /*sorted=*/true));
    for (const auto& number : numbers.unbind())
      start_run(ended.where(staying & (ended.run == number.item())), number.item<int64_t>() + 1);
  }

  /// Hands the queue the `promising` samples that the plain module confirms, and those that are
  /// `exhausted`. Returns which these are. `steps` are those of the present run.
  at::Tensor release(const ActiveSlots& from, const at::Tensor& points, const at::Tensor& promising,
                     const at::Tensor& exhausted, const at::Tensor& steps) {
    const auto rows = rows_where(promising | exhausted);
    if (rows.numel() == 0) return exhausted;
    Result result{rows_of(points, rows), {}, {}, rows_of(from.bad_gradient, rows), {}};
    if (!attack_.keeps_to_threat())
      result.adversarial = attack_.made_allowed(from.batch.select(rows), result.adversarial);
    auto leaving = rows_of(exhausted, rows);
    if (judges_failures_ || !leaving.all().item<bool>()) {
      result = judge(attack_.threat(), from.batch.select(rows),
                     {result.adversarial, result.bad_gradient},
                     search_.model.plain_logits(result.adversarial));
      leaving |= result.success;
      from.passes.index_add_(0, rows,
                             at::full_like(rows, search_.model.model().draws(), at::kDouble));
    }
    result.steps = rows_of(from.run * plan_.steps + steps, rows);
    result.passes = rows_of(from.passes, rows);
    const auto kept = rows_where(leaving);
    for (auto* column : {&result.adversarial, &result.success, &result.distance,
                         &result.bad_gradient, &result.prediction, &result.steps, &result.passes})
      *column = rows_of(*column, kept);
    queue_.finish(from.positions.index({rows_of(rows, kept)}).cpu(), result);
    return exhausted.index_put({rows}, leaving);
  }

  const ScheduledAttack& attack_;
  const Plan& plan_;
  Search search_;
  Queue& queue_;
  bool judges_failures_;
  ActiveSlots slots_;
  int64_t targets_ = 1;
  int64_t taken_ = 0;
  /// The iterations between two looks at the slots.
  int64_t burst_ = 1;
  std::optional<int64_t> known_iterations_;
};

kernels::TensorVector ScheduledAttack::replayed(const Search& search, const nn::Batch& batch,
                                                const kernels::TensorVector& inputs,
                                                const kernels::Operation& work) const {
  auto key = c10::str(identity(), typeid(search.objective).name());
  if (plan_.draws_in_iterations) key += c10::str(" ", search.rng.key());
  if (plan_.draws_in_iterations || !reads_only_tensors(search.objective))
    key += batch.host_values();
  return search.model.replayed(key, inputs, work);
}

ScheduledAttack::Trial ScheduledAttack::take_all_steps(
    const at::Tensor& start, const Slots& slots, const Search& search,
    const std::function<Trial(at::Tensor&, const Slots&)>& step) const {
  // A graph reads only its inputs, so all of the slots' tensors are among them.
  const auto tensors_of = [](Slots& own, at::Tensor& points) {
    std::vector all{&points, &own.clean_logits, &own.samples};
    std::ranges::copy(own.batch.columns(), std::back_inserter(all));
    if (own.batch.key)
      all.insert(all.end(), {&own.batch.key->samples, &own.batch.key->epoch_on_device});
    return all;
  };
  const auto steps = [&](const kernels::TensorVector& given) {
    auto [own, points] = std::pair(slots, at::Tensor());
    for (size_t i = 0; auto* tensor : tensors_of(own, points)) *tensor = given[i++];
    auto bad_gradient = at::zeros_like(own.batch.labels, at::kBool);
    for (int64_t done = 1; done <= plan_.steps; ++done) {
      bad_gradient = bad_gradient | step(points, own).bad_gradient;
      search.model.advance(static_cast<double>(done) /
                           static_cast<double>(plan_.restarts * plan_.steps));
    }
    return kernels::TensorVector{points, bad_gradient};
  };
  auto [own, points] = std::pair(slots, start);
  if (own.batch.key) own.batch.key->samples = slots.samples;
  kernels::TensorVector inputs;
  for (const auto* tensor : tensors_of(own, points)) inputs.push_back(*tensor);
  const int64_t passes = search.model.pass_count() + 2 * access().eot * plan_.steps * start.size(0);
  const auto end = search.objective.replayable() && threat().ball().capturable()
                       ? replayed(search, slots.batch, inputs, steps)
                       : steps(inputs);
  search.model.pass_count() = passes;
  return {.points = end[0], .bad_gradient = end[1]};
}

void ScheduledAttack::drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
                            const Objective& objective) const {
  // Verdicts need the running statistics, and so a guard of their own.
  if (threat().eps() == 0 || access().batch_norm == nn::Statistics::batch)
    return Attack::drain(model, queue, batch_size, objective);
  const c10::InferenceMode differentiable(false);
  const auto taken = queue.take(batch_size);
  if (taken.size() == 0) return;
  const auto first = admitted(taken);
  const AttackedModel attacked(model, first.images, access());
  Scheduler(*this, {attacked, objective, rng_key_for(first)}, queue, /*judges_failures=*/true)
      .run(first, first.key.value().samples, batch_size);
}

kernels::StepResult ScheduledAttack::search(const AttackedModel& attacked, const nn::Batch& batch,
                                            const Objective& objective, kernels::RngKey rng,
                                            const at::Tensor& samples) const {
  const Search search{attacked, objective, rng};
  if (plan_.iterations * plan_.restarts > 1 || plan_.targets > 0 || plan_.stop_at_success) {
    WholeBatch queue(attacked, batch);
    Scheduler(*this, search, queue, /*judges_failures=*/false)
        .run(queue.take(batch.size()), samples, batch.size());
    return queue.found;
  }
  // There is nothing to decide, so the host never waits, and a CUDA Graph can hold all of it.
  const Slots slots{batch, samples,
                    objective.compares_with_clean() ? attacked.logits(batch.images) : at::Tensor(),
                    at::zeros_like(batch.labels)};
  auto state = begin_packed(slots, {0, 0}, search);
  const auto trial = iterate_packed(state, slots, search);
  attacked.add_steps(at::arange(batch.size(), batch.labels.options()),
                     slots.iteration + plan_.steps);
  return {conclude_packed(state, slots, search).points,
          trial.bad_gradient.defined() ? trial.bad_gradient : slots.iteration.to(at::kBool)};
}

}  // namespace temper::attacks
