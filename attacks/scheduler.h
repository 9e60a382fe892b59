#pragma once

#include <temper/attacks/attack.h>

namespace temper::attacks {

/// The samples that are under attack. Every tensor has one row for each.
struct Slots {
  nn::Batch batch;
  /// The samples' indices, for keyed noise.
  at::Tensor samples = {};
  /// Defined if the objective or the choice of targets needs them.
  at::Tensor clean_logits = {};
  /// How many iterations of its present run each has had.
  at::Tensor iteration = {};
  /// The class that its present run aims at, if the attack chooses targets.
  at::Tensor runner_up = {};

  /// The batch, with the runners-up as its targets if there are any.
  nn::Batch aimed() const;
};

/// An attack that runs on the scheduler, which owns restarts, targets, leaving at success and the
/// confirmation in fp32. Each sample goes through its runs at its own pace. It leaves once the
/// plain module has confirmed its adversarial example, and a waiting sample takes its slot. Derive
/// from `IterativeAttack`, below.
class ScheduledAttack : public Attack {
 public:
  void drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
             const Objective& objective) const override;

 protected:
  struct Plan {
    /// The iterations and the steps of one run. They may differ, as when the first iteration only
    /// scores the start.
    int64_t iterations;
    int64_t steps;
    int64_t restarts = 1;
    /// Each restart has a run towards each of this many runners-up, or one run if it is 0.
    int64_t targets = 0;
    /// If this is false, a run goes to its end, and its last promising point is judged once.
    bool stop_at_success = true;
    /// Whether an iteration's trial is the point before its step.
    bool tries_before_stepping = true;
    /// Whether `conclude` may wait for a GPU. The state may then have had a few iterations beyond
    /// its run's end.
    bool concludes_on_host = false;
    /// Whether `iterate` reads the call's random key or the batch's. If not, one CUDA Graph serves
    /// calls with any seed.
    bool draws_in_iterations = true;
  };

  /// What stays the same throughout one call.
  struct Search {
    const AttackedModel& model;
    const Objective& objective;
    kernels::RngKey rng;
  };

  struct Run {
    /// The run's number and its restart both count from 0.
    int64_t number;
    int64_t restart;

    /// Sample indices for keyed noise, which differ from run to run.
    at::Tensor draws(const Slots& slots) const { return slots.samples + (number << 40); }
  };

  /// What an iteration has tried, or a run has ended with. All but `points` may be undefined.
  struct Trial {
    at::Tensor points;
    /// Whether each seems to meet the goal within the ball. Such a point takes the place of the
    /// run's last, so leave this undefined in an attack to train with.
    at::Tensor promising = {};
    at::Tensor bad_gradient = {};
    /// The score of a run's final point. A sample on which no run succeeds keeps the point with the
    /// highest score, or else the last run's point.
    at::Tensor score = {};
    /// Whether the run ends early with this iteration. To use this, the plan has to conclude on the
    /// host.
    at::Tensor ends_run = {};
  };

  ScheduledAttack(const Threat& threat, const Access& access, uint64_t seed, const Plan& plan)
      : Attack(threat, access, seed), plan_(plan) {}

  /// Unless an attack promises it, its points are projected, and its state is its own copy.
  bool keeps_to_threat() const override { return false; }

  /// True promises that an iteration never waits for a GPU, and reads nothing that changes but the
  /// state and the slots; and that `conclude` only picks points from them. On a GPU, several
  /// iterations are then one CUDA Graph.
  virtual bool iterates_on_device(const Search& /*search*/) const { return false; }

  /// Has `step` move the points from `start` by one gradient, once for each of the plan's steps, in
  /// a run that is one iteration. On a GPU the steps are one CUDA Graph, which later calls replay
  /// too.
  Trial take_all_steps(const at::Tensor& start, const Slots& slots, const Search& search,
                       const std::function<Trial(at::Tensor& points, const Slots&)>& step) const;

  virtual kernels::TensorVector begin_packed(const Slots& slots, const Run& run,
                                             const Search& search) const = 0;
  virtual Trial iterate_packed(kernels::TensorVector& state, const Slots& slots,
                               const Search& search) const = 0;
  virtual Trial conclude_packed(const kernels::TensorVector& state, const Slots& slots,
                                const Search& search) const = 0;

 private:
  class Scheduler;

  /// `work(inputs)` on the tensors of `batch`, as a CUDA Graph that later calls replay too.
  kernels::TensorVector replayed(const Search& search, const nn::Batch& batch,
                                 const kernels::TensorVector& inputs,
                                 const kernels::Operation& work) const;

  kernels::StepResult search(const AttackedModel& attacked, const nn::Batch& batch,
                             const Objective& objective, kernels::RngKey rng,
                             const at::Tensor& samples) const override;

  Plan plan_;
};

/// `State` is a struct of tensors with one row for each sample, whose `tensors()` lists pointers
/// to them all. The scheduler drops and adds rows between the calls.
template <class State>
class IterativeAttack : public ScheduledAttack {
 protected:
  using ScheduledAttack::ScheduledAttack;

  virtual State begin(const Slots& slots, const Run& run, const Search& search) const = 0;
  virtual Trial iterate(State& state, const Slots& slots, const Search& search) const = 0;
  /// An allowed point for each sample whose run is over.
  virtual Trial conclude(const State& state, const Slots& slots, const Search& search) const = 0;

  /// Changes the state by a fused kernel if the norm has one, and otherwise by the `definition`.
  /// On a GPU, the two are compared in their first uses.
  void update(const std::string& name, State& state, const std::function<void(State&)>& definition,
              const std::function<void(State&)>& fused) const {
    threat().ball().kernel() ? update_verified(name, state, definition, fused) : definition(state);
  }

  /// Enough for APGD to halve its step, and for Square to shrink its windows.
  static constexpr int kCheckedUses = 40;

  /// Changes the state as `update` does, for a kernel that handles every norm that the attack
  /// takes.
  void update_verified(const std::string& name, State& state,
                       const std::function<void(State&)>& definition,
                       const std::function<void(State&)>& fused,
                       int checked_uses = kCheckedUses) const {
    const auto on_tensors = [](const std::function<void(State&)>& change) {
      return [&change](const kernels::TensorVector& given) {
        auto changed = unpacked(given);
        change(changed);
        return packed(changed);
      };
    };
    state = unpacked(kernels::run_verified(name + "'s " + threat().ball().name() + " update",
                                           packed(state), on_tensors(fused), on_tensors(definition),
                                           checked_uses));
  }

 private:
  static kernels::TensorVector packed(State state) {
    kernels::TensorVector tensors;
    for (const auto* tensor : state.tensors()) tensors.push_back(*tensor);
    return tensors;
  }
  static State unpacked(const kernels::TensorVector& tensors) {
    State state;
    for (size_t i = 0; auto* tensor : state.tensors()) *tensor = tensors[i++];
    return state;
  }

  kernels::TensorVector begin_packed(const Slots& slots, const Run& run,
                                     const Search& search) const final {
    auto tensors = packed(begin(slots, run, search));
    // A step in place would otherwise move the clean images.
    for (auto& tensor : tensors) {
      if (tensor.defined() && !keeps_to_threat()) tensor = tensor.clone();
    }
    return tensors;
  }
  Trial iterate_packed(kernels::TensorVector& tensors, const Slots& slots,
                       const Search& search) const final {
    auto state = unpacked(tensors);
    auto trial = iterate(state, slots, search);
    tensors = packed(state);
    return trial;
  }
  Trial conclude_packed(const kernels::TensorVector& tensors, const Slots& slots,
                        const Search& search) const final {
    return conclude(unpacked(tensors), slots, search);
  }
};

}  // namespace temper::attacks
