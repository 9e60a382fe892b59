#pragma once

#include <temper/attacks/attacked_model.h>
#include <temper/attacks/threat.h>
#include <temper/core/registry.h>

#include <atomic>

namespace temper::attacks {

/// Each tensor has one entry for each sample.
struct Result {
  at::Tensor adversarial;
  /// Whether it lies in the ball and in [0, 1], and the plain module in fp32 meets the goal on it.
  at::Tensor success;
  /// Of this example from its clean image. A nearer one may well exist, even after an attack that
  /// `minimises_distance`.
  at::Tensor distance;
  /// Whether a gradient on the way was all zero or not finite, so that a failure proves little.
  at::Tensor stalled;
  /// The plain module's class for it, or -1 for NaN logits.
  at::Tensor prediction;
  /// The gradient steps or queries that it went through, over all runs.
  at::Tensor steps = {};
  /// For all samples: why the accuracy that is left is only a loose upper bound. Empty after a
  /// gradient attack on the model itself.
  std::string upper_bound = {};

  const at::Tensor& bad_gradient() const { return stalled; }
};

/// More samples than fit in one batch.
class Queue {
 public:
  virtual ~Queue() = default;

  /// At most `count` more, with a key; none at the end.
  virtual nn::Batch take(int64_t count) = 0;
  /// Results come in any order. A sample's ticket counts those taken before it.
  virtual void finish(const at::Tensor& tickets, const Result& result) = 0;
  /// Called often, with how many samples' worth of work the unfinished ones have had. It may throw.
  virtual void advance(double /*samples*/) {}
};

/// A threat model and a search. A call leaves no trace: weights, gradients, buffers, modes, grad
/// mode, autocast and the global generator are as before, also after an exception, and earlier
/// graphs stay valid. The search runs in the precision of the caller's autocast.
class Attack {
 public:
  virtual ~Attack() = default;

  /// Adversarial images to train on. Without a key in the batch, each call draws anew.
  at::Tensor operator()(const nn::Classifier& model, const nn::Batch& batch,
                        const Objective& objective = CrossEntropy{}) const;
  at::Tensor operator()(const nn::Classifier& model, const at::Tensor& images,
                        const at::Tensor& labels,
                        const Objective& objective = CrossEntropy{}) const;

  /// The same search, with every verdict checked.
  Result run(const nn::Classifier& model, const nn::Batch& batch,
             const Objective& objective = CrossEntropy{}, const Progress& progress = {}) const;

  /// Searches `surrogate`, and judges the result on `model`, which need give no gradient.
  Result transfer(const nn::Classifier& surrogate, const nn::Classifier& model,
                  const nn::Batch& batch, const Objective& objective = CrossEntropy{},
                  const Progress& progress = {}) const;

  /// As `run` for all of a queue, with at most `batch_size` samples in memory.
  virtual void drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
                     const Objective& objective) const;

  virtual bool needs_gradient() const { return true; }
  /// Whether it looks for each sample's nearest adversarial example, and so takes an unbounded
  /// threat.
  virtual bool minimises_distance() const { return false; }
  /// Whether a training step that calls it may be captured: see `Defense::capturable`.
  virtual bool capturable() const { return false; }
  const Threat& threat() const { return threat_; }

  /// Promises that its class, its threat and these options decide all that it does. Equal attacks
  /// then share their CUDA Graphs, which otherwise serve one object. The registry calls it.
  void identify_by(const std::string& options);

 protected:
  Attack(const Threat& threat, const Access& access, uint64_t seed);

  /// `batch` is checked and not empty, and eps is above 0. Draws come from `rng` and `samples`.
  /// Points beyond `threat().within(batch)` are projected onto it afterwards.
  virtual kernels::StepResult search(const AttackedModel& attacked, const nn::Batch& batch,
                                     const Objective& objective, kernels::RngKey rng,
                                     const at::Tensor& samples) const = 0;

  /// True promises that `search` returns only allowed points, which then need no projection.
  virtual bool keeps_to_threat() const { return false; }

  const Access& access() const { return access_; }
  /// Equal for attacks that do the same with the same draws.
  const std::string& identity() const { return identity_; }
  /// Checks the batch, and returns it detached, contiguous and on one device.
  nn::Batch admitted(nn::Batch batch) const;
  kernels::RngKey rng_key_for(const nn::Batch& batch) const;
  kernels::RngKey stream_for(const nn::Batch& batch) const { return rng_key_for(batch); }

 private:
  /// `steps`, unless null, receives each sample's count.
  kernels::StepResult perturb(const nn::Classifier& model, const nn::Batch& given,
                              const Objective& objective, const Progress& progress = {},
                              at::Tensor* steps = nullptr) const;
  Result search_and_judge(const nn::Classifier& searched, const nn::Classifier& judged,
                          const nn::Batch& batch, const Objective& objective,
                          const Progress& progress) const;

  Threat threat_;
  Access access_;
  uint64_t seed_;
  std::shared_ptr<std::atomic<uint64_t>> unkeyed_calls_;
  std::string identity_;
};

/// Logits of the plain module in eval mode, without autocast. They decide every reported figure.
at::Tensor plain_logits(const nn::Classifier& model, const at::Tensor& images);

/// The verdicts on `candidates`, given the plain module's `logits` for them.
Result judge(const Threat& threat, const nn::Batch& batch, const kernels::StepResult& candidates,
             const at::Tensor& logits);

/// Whether each candidate is allowed by the threat and meets the goal on the plain module.
at::Tensor confirm(const nn::Classifier& model, const Threat& threat, const nn::Batch& batch,
                   const at::Tensor& candidates);

Registry<Attack, Threat>& attacks();

}  // namespace temper::attacks
