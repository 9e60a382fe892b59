#pragma once

#include <temper/attacks/scheduler.h>

namespace temper::attacks {

/// The part of its state in which a minimum-norm attack keeps each sample's result. A distance is
/// infinite while there is none.
struct NearestExample {
  at::Tensor nearest;
  at::Tensor nearest_distance;
  /// The nearest that no rounding will undo, for when the plain module does not confirm the other.
  at::Tensor clear;
  at::Tensor clear_distance;

  static NearestExample none(const at::Tensor& clean);

  /// Keeps those of the `points` that are `adversarial` and nearer.
  void record(const at::Tensor& points, const at::Tensor& distance, const at::Tensor& adversarial,
              const at::Tensor& logits, const nn::Batch& batch);

  /// The nearest examples as the plain module confirms them, projected onto the threat's ball. One
  /// that lies on the very boundary is moved a little further out if it `may_move`.
  at::Tensor confirmed(const nn::Batch& batch, const Threat& threat, const AttackedModel& model,
                       bool may_move) const;

  std::vector<at::Tensor*> tensors_with(std::vector<at::Tensor*> more) {
    more.insert(more.end(), {&nearest, &nearest_distance, &clear, &clear_distance});
    return more;
  }
};

/// An N×1 value that falls along half a cosine, from `first` at step 0 to `last` at step `steps`.
at::Tensor on_cosine(double first, double last, const at::Tensor& step, int64_t steps,
                     at::ScalarType type);

/// Rows of Euclidean length 1, or zeros for a bad gradient, and which those are.
std::pair<at::Tensor, at::Tensor> unit_gradient(const at::Tensor& gradient);

/// Adam's direction (Kingma and Ba, 2015) at this `step`, counted from 0. It updates the averages.
at::Tensor adam_direction(const at::Tensor& gradient, at::Tensor& mean, at::Tensor& mean_square,
                          const at::Tensor& step);

/// An attack that looks for each sample's nearest adversarial example, and ignores the caller's
/// objective. With `Threat::unbounded`, a result's `distance` is the least that it has found, where
/// there is a `success`. With a bounded threat, an example beyond the ball is projected onto it.
/// `State` derives from `NearestExample`.
template <class State>
class MinimumNormAttack : public IterativeAttack<State> {
 public:
  bool minimises_distance() const final { return true; }

 protected:
  using Search = ScheduledAttack::Search;
  using Trial = ScheduledAttack::Trial;

  /// The derived attack's first iteration has to try the clean image.
  template <class Options>
  MinimumNormAttack(const Threat& threat, const Options& options, int64_t iterations)
      : IterativeAttack<State>(threat, {.fast_path = options.fast_path}, /*seed=*/0,
                               {.iterations = iterations,
                                .steps = iterations,
                                .concludes_on_host = true,
                                .draws_in_iterations = false}),
        iterations_(iterations),
        stops_(options.stop_at_success && threat.is_bounded()) {}

  struct Observation {
    Trial trial;
    /// N×1. The clean image is not adversarial, even if it seems so: had the plain module agreed,
    /// the sample would have left.
    at::Tensor adversarial;
    at::Tensor distance;
  };

  /// Takes note of the logits at `points`, where `met` says whether they meet the goal.
  Observation observe(State& state, const at::Tensor& points, const at::Tensor& logits,
                      const at::Tensor& met, const Slots& slots) const {
    const auto& clean = slots.batch.images;
    const auto distance = this->threat().ball().length((points - clean).flatten(1));
    const auto adversarial = met.unsqueeze(1) & (distance > 0);
    state.record(points, distance, adversarial & (slots.iteration < iterations_).unsqueeze(1),
                 logits, slots.batch);
    const auto suffices = stops_
                              ? distance <= this->threat().within(slots.batch).radius_column(clean)
                              : distance == 0;
    return {{points, met & suffices.squeeze(1)}, adversarial, distance};
  }

  /// Flat `points` as images in [0, 1] that heed the batch's mask.
  static at::Tensor in_box(const at::Tensor& points, const nn::Batch& batch) {
    const auto images = points.clamp(0, 1).view(batch.images.sizes());
    return batch.mask.defined() ? images.where(batch.mask, batch.images) : images;
  }

  /// False for an attack whose examples have to stay on pixel levels.
  virtual bool takes_any_value() const { return true; }

 private:
  bool keeps_to_threat() const override { return true; }

  Trial conclude(const State& state, const Slots& slots, const Search& search) const final {
    return {state.confirmed(slots.batch, this->threat(), search.model, takes_any_value())};
  }
  bool iterates_on_device(const Search& /*search*/) const final {
    return this->threat().ball().capturable();
  }

  int64_t iterations_;
  bool stops_;
};

/// Lists the options that these attacks have in common.
void visit_minimum_norm(Fields& field, int64_t& steps, bool& stop_at_success, bool& fast_path,
                        const char* what_steps_are = "gradient steps");

}  // namespace temper::attacks
