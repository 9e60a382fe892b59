#include <temper/attacks/triage_round.h>

#include <ATen/ATen.h>

#include <numbers>

namespace temper::attacks {
namespace {

constexpr int64_t kLikelyClasses = 100;

/// The logarithm of 1 + p_other - p_label, where the other is the likeliest wrong class. It has the
/// direction of the probability margin (arXiv:2411.15210), but does not vanish on a confident
/// model.
struct ProbabilityMargin final : Objective {
  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& /*clean_logits*/) const override {
    const auto others = logits.scatter(1, batch.labels.unsqueeze(1), -HUGE_VAL);
    return at::cat({others, others.amax(1, true)}, 1).logsumexp(1) - logits.logsumexp(1);
  }
  bool separable() const override { return true; }
};

at::Tensor margins_of(const at::Tensor& logits, const at::Tensor& labels) {
  const auto wide = logits.to(at::kDouble);
  return wide.gather(1, labels.unsqueeze(1)) - wide;
}

}  // namespace

/// All runs of one batch's samples.
class TriageRound::Runs {
 public:
  Runs(const TriageRound& round, const AttackedModel& model, const nn::Batch& batch,
       const at::Tensor& samples)
      : round_(round),
        plan_(round.plan_),
        model_(model),
        batch_(batch),
        samples_(samples.cpu()),
        margins_(margins_of(model.logits(batch.images), batch.labels)),
        by_likelihood_(margins_.scatter(1, batch.labels.unsqueeze(1), -HUGE_VAL)
                           .argsort(/*stable=*/true, 1, /*descending=*/false)
                           .slice(1, 1)),
        closeness_(at::zeros_like(margins_).scatter_(1, known(&Closeness::classes).to(at::kLong),
                                                     known(&Closeness::values))),
        passes_(at::ones_like(batch.labels, at::kDouble)),
        found_{batch.images.clone(), at::zeros_like(batch.labels, at::kBool)} {}

  kernels::StepResult search(kernels::RngKey rng) {
    begin(rng);
    for (int64_t step = 0; step <= plan_.steps && owners_.numel() > 0; ++step) {
      const auto [logits, gradient] = pass(step);
      note_closeness(logits);
      const auto staying = rows_where(~confirm(logits).index({owners_}));
      if (step < plan_.steps) move(gradient, staying, step);
    }
    store_closeness();
    model_.add_passes(at::arange(batch_.size()), passes_);
    return found_;
  }

 private:
  int64_t kept_classes() const { return std::min(Closeness::kClasses, by_likelihood_.size(1)); }

  at::Tensor known(at::Tensor Closeness::* part) const {
    return (*round_.closeness_.*part)
        .index({samples_})
        .slice(1, 0, kept_classes())
        .to(margins_.device());
  }

  void begin(kernels::RngKey rng) {
    auto classes = by_likelihood_.slice(1, 0, plan_.aim == Aim::any_class ? 1 : kLikelyClasses);
    if (plan_.aim == Aim::close_classes) classes = known(&Closeness::classes).to(at::kLong);
    const auto pairs = (closeness_.gather(1, classes) >= plan_.least_closeness)
                           .nonzero()
                           .repeat_interleave(plan_.runs, 0);
    owners_ = pairs.select(1, 0);
    targets_ = classes.index({owners_, pairs.select(1, 1)});
    points_ = clean_ = batch_.images.index_select(0, owners_);
    if (plan_.runs == 1) return;
    const auto run = at::arange(owners_.numel(), owners_.options()) % plan_.runs;
    const auto draws = samples_.to(owners_.device()).index({owners_}) +
                       (targets_ * plan_.runs + run) * (int64_t{1} << 40);
    const auto noise = keyed_noise(kernels::Distribution::normal, rng / plan_.runs, draws,
                                   clean_.sizes(), clean_.options());
    points_ = round_.threat().step(clean_, clean_, noise, round_.threat().eps()).point;
    velocity_ = at::zeros_like(points_);
    // Momentum crosses rough ground, and a run without it ends nearer to a smooth peak.
    momentum_ = by_sample(0.8 * (run % 2).to(points_.dtype()), points_);
  }

  /// The logits at the points, and the gradient unless this is the end of the runs.
  std::pair<at::Tensor, at::Tensor> pass(int64_t step) {
    const bool is_last = step == plan_.steps;
    const nn::Batch aimed{points_, batch_.labels.index({owners_}), targets_};
    const ProbabilityMargin untargeted;
    const TargetLead targeted;
    const Objective& objective =
        plan_.aim == Aim::any_class ? static_cast<const Objective&>(untargeted) : targeted;
    std::vector<at::Tensor> logits;
    std::vector<at::Tensor> gradients;
    for (const auto& rows : at::arange(aimed.size(), owners_.options()).split(round_.batch_size_)) {
      model_.advance(static_cast<double>(step) / static_cast<double>(plan_.steps + 1));
      const auto some = aimed.select(rows);
      if (is_last) {
        logits.push_back(model_.logits(some.images));
        continue;
      }
      const auto here = model_.loss_and_grad(some.images, objective, some, {});
      logits.push_back(here.logits);
      gradients.push_back(here.gradient);
    }
    count_passes(owners_, is_last ? 1 : 2 * round_.access().eot);
    return {at::cat(logits), is_last ? at::Tensor() : at::cat(gradients)};
  }

  void count_passes(const at::Tensor& owners, int64_t each) {
    passes_.index_add_(0, owners, at::full_like(owners, each, at::kDouble));
  }

  void note_closeness(const at::Tensor& logits) {
    const auto clean = margins_.index({owners_});
    const auto left = margins_of(logits, batch_.labels.index({owners_})) / clean;
    const auto reached = (1 - left).nan_to_num(0).where(clean > 0, 1).clamp_max(1);
    closeness_.scatter_reduce_(0, owners_.unsqueeze(1).expand_as(reached), reached, "amax");
  }

  /// Returns which samples fall to the present points. Each keeps that of its first such run.
  at::Tensor confirm(const at::Tensor& logits) {
    auto fallen = at::zeros_like(found_.bad_gradient);
    const auto labels = batch_.labels.index({owners_});
    auto rows = rows_where(goal_met(logits, {.labels = labels}));
    if (rows.numel() == 0) return fallen;
    count_passes(owners_.index({rows}), 1);
    rows = rows.index(
        {goal_met(model_.plain_logits(points_.index({rows})), {.labels = labels.index({rows})})});
    const auto owners = owners_.index({rows});
    const auto first =
        rows.index({owners != at::constant_pad_nd(owners, {1, 0}, -1).slice(0, 0, -1)});
    found_.point.index_put_({owners_.index({first})}, points_.index({first}));
    return fallen.index_fill_(0, owners, true);
  }

  /// Takes a step in the runs that are `staying`, and drops the others.
  void move(at::Tensor gradient, const at::Tensor& staying, int64_t step) {
    if (staying.numel() < owners_.numel()) {
      for (auto* column :
           {&owners_, &targets_, &clean_, &points_, &velocity_, &momentum_, &gradient}) {
        if (column->defined()) *column = column->index_select(0, staying);
      }
    }
    if (staying.numel() == 0) return;
    found_.bad_gradient.index_put_({owners_}, kernels::is_bad_gradient(gradient.flatten(1)),
                                   /*accumulate=*/true);
    if (velocity_.defined()) {
      const auto size = by_sample(gradient.abs().flatten(1).mean(1), gradient);
      gradient = velocity_.mul_(momentum_).add_((gradient / size).nan_to_num_(0, 0, 0));
    }
    const double angle =
        std::numbers::pi * static_cast<double>(step) / static_cast<double>(plan_.steps);
    const double length = plan_.first_step * round_.threat().eps() * (1 + std::cos(angle)) / 2;
    points_ = round_.threat().step(clean_, points_, gradient, length).point;
  }

  void store_closeness() const {
    const auto [values, places] =
        closeness_.gather(1, by_likelihood_).sort(/*stable=*/true, 1, /*descending=*/true);
    const auto store = [&](const at::Tensor& table, const at::Tensor& rows) {
      table.slice(1, 0, kept_classes())
          .index_put_({samples_}, rows.slice(1, 0, kept_classes()).to(table.options()));
    };
    store(round_.closeness_->values, values);
    store(round_.closeness_->classes, by_likelihood_.gather(1, places));
  }

  const TriageRound& round_;
  const Plan& plan_;
  const AttackedModel& model_;
  const nn::Batch& batch_;
  /// These have a row for each sample. The margins are those of the clean images.
  at::Tensor samples_;
  at::Tensor margins_;
  at::Tensor by_likelihood_;
  at::Tensor closeness_;
  at::Tensor passes_;
  kernels::StepResult found_;
  /// These have a row for each run, in the order of their owners, which are rows of the batch.
  at::Tensor owners_;
  at::Tensor targets_;
  at::Tensor clean_;
  at::Tensor points_;
  at::Tensor velocity_;
  at::Tensor momentum_;
};

std::vector<TriageRound::Plan> TriageRound::plans(int64_t classes) {
  std::vector<Plan> all{{"triage-0", Aim::any_class, 0, 1, 10, 2},
                        {"triage-1", Aim::close_classes, 0, 1, 3, 1},
                        {"triage-2", Aim::close_classes, 0.6, 1, 20, 2},
                        {"triage-3", Aim::close_classes, 0.75, 2, 20, 2},
                        {"triage-4", Aim::close_classes, 0.85, 4, 50, 2},
                        {"triage-5", Aim::close_classes, 0.95, 8, 100, 2}};
  // One step measures what MALT (arXiv:2407.02240) estimates from a margin and its gradient.
  if (classes > Closeness::kClasses + 1)
    all.insert(all.begin() + 1, {"triage-classes", Aim::likely_classes, 0, 1, 1, 1});
  return all;
}

TriageRound::TriageRound(const Threat& threat, Plan plan, std::shared_ptr<Closeness> closeness,
                         int64_t eot)
    : Attack(threat, {.eot = eot}, 0), plan_(std::move(plan)), closeness_(std::move(closeness)) {
  threat.order("triage", {HUGE_VAL, 2});
}

at::Tensor TriageRound::picks(const at::Tensor& samples) const {
  return closeness_->values.select(1, 0).index({samples}) >= plan_.least_closeness;
}

void TriageRound::drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
                        const Objective& objective) const {
  auto sized = *this;
  sized.batch_size_ = batch_size;
  // So the runs in memory fill about as many batches as there are close classes, at the most.
  const int64_t share =
      plan_.aim == Aim::likely_classes ? kLikelyClasses / Closeness::kClasses : plan_.runs;
  const int64_t count = std::max<int64_t>(1, batch_size / share);
  int64_t taken = 0;
  for (auto batch = queue.take(count); batch.size() > 0; batch = queue.take(count)) {
    // The queue may save its progress, which must not have the new closeness without the result.
    const auto progress = [&](double done) {
      if (done < 1) queue.advance(done * static_cast<double>(batch.size()));
      return true;
    };
    queue.finish(at::arange(batch.size()) + taken, sized.run(model, batch, objective, progress));
    queue.advance(0);
    taken += batch.size();
  }
}

kernels::StepResult TriageRound::search(const AttackedModel& attacked, const nn::Batch& batch,
                                        const Objective& /*objective*/, kernels::RngKey rng,
                                        const at::Tensor& samples) const {
  return Runs(*this, attacked, batch, samples).search(rng);
}

}  // namespace temper::attacks
