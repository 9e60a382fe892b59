#pragma once

#include <temper/attacks/attack.h>
#include <temper/attacks/pool.h>

namespace temper::attacks {

/// A search in which each sample goes through its runs at its own pace. A sample leaves as soon as
/// the plain module confirms its break, and a waiting one takes its place, so batches stay full.
///
/// The pool comes with the batch's columns under their names, "clean_logits", "run" and "iteration"
/// (both from 0), and "draws", a sample index for keyed noise that differs from run to run.
class PooledAttack : public Attack {
 public:
  void drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
             const Objective& objective) const override;

 protected:
  struct Plan {
    int64_t iterations;
    int64_t restarts = 1;
    /// Each restart has a run towards each of this many runners-up, or one run if it is 0.
    int64_t targets = 0;
    /// If not, a run goes to its end, and its last misclassified point is judged once.
    bool stop_at_success = true;
    /// Iterations of a run that only score its start, and count as no step.
    int64_t scoring = 0;
  };

  /// What one iteration tried, and for which samples that seems to meet the goal within the ball.
  struct Trial {
    at::Tensor points;
    at::Tensor promising;
    at::Tensor stalled;
  };

  PooledAttack(const Threat& threat, const Access& access, uint64_t seed, const Plan& plan)
      : Attack(threat, access, seed), plan_(plan) {}

  /// Sets the search's own columns for samples that start a run. One is "best": an allowed point
  /// to return if no run succeeds.
  virtual void begin(Pool& pool, kernels::Stream stream) const = 0;
  virtual Trial iterate(Pool& pool, const Victim& victim, const Objective& objective,
                        kernels::Stream stream) const = 0;

  /// The plan's targets, or as many as the model has other classes.
  int64_t targets(const Pool& pool) const;
  /// The pool's batch, with each run's runner-up as its target if the plan has targets.
  nn::Batch aimed(const Pool& pool) const;

 private:
  class Drainer;

  kernels::Stepped search(const Victim& victim, const nn::Batch& batch, const Objective& objective,
                          kernels::Stream stream, const at::Tensor& samples) const override;

  Plan plan_;
};

}  // namespace temper::attacks
