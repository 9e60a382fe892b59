#pragma once

#include <temper/attacks/attacked_model.h>
#include <temper/attacks/threat.h>
#include <temper/core/registry.h>

#include <atomic>

namespace temper::attacks {

/// Each tensor has one entry for each sample.
struct Result {
  at::Tensor adversarial;
  /// Whether the example lies in the ball and in [0, 1], and the plain module in fp32 meets the
  /// attack's goal on it.
  at::Tensor success;
  /// The example's distance from its clean image. A nearer example may well exist, even after an
  /// attack that `minimises_distance`.
  at::Tensor distance;
  /// Whether a gradient on the way was all zero or not finite, so that a failure proves little.
  at::Tensor bad_gradient;
  /// The class that the plain module predicts for the example, or -1 for NaN logits.
  at::Tensor prediction;
  /// The gradient steps or queries that it went through, over all runs.
  at::Tensor steps = {};
  /// Why the remaining accuracy is only a loose upper bound; one text covers all samples. It is
  /// empty after a gradient attack on the model itself.
  std::string upper_bound = {};
  /// How often it went through the model, forward or backward, with the verdicts. Where a search
  /// does not tell the samples apart, each has an equal share. NaN stands for an unknown number.
  at::Tensor passes = {};
};

/// More samples than fit in one batch.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Returns a batch of at most `count` more samples, with a key; it is empty at the queue's end.
  virtual nn::Batch take(int64_t count) = 0;
  /// Results come in any order. A sample's position is the number of samples taken before it.
  virtual void finish(const at::Tensor& positions, const Result& result) = 0;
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

  /// Searches for adversarial examples as `operator()` does, and checks every verdict.
  Result run(const nn::Classifier& model, const nn::Batch& batch,
             const Objective& objective = CrossEntropy{}, const Progress& progress = {}) const;

  /// Searches `surrogate`, and judges the result on `model`, which need give no gradient.
  Result transfer(const nn::Classifier& surrogate, const nn::Classifier& model,
                  const nn::Batch& batch, const Objective& objective = CrossEntropy{},
                  const Progress& progress = {}) const;

  /// Does what `run` does for every sample of a queue, with at most `batch_size` samples in memory.
  virtual void drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
                     const Objective& objective) const;

  virtual bool needs_gradient() const { return true; }
  /// Whether the attack looks for each sample's nearest adversarial example, and so takes an
  /// unbounded threat.
  virtual bool minimises_distance() const { return false; }
  /// Whether the attack's images can serve a transfer attack. Images that lie on one model's
  /// decision boundary cannot.
  virtual bool transfers() const { return !minimises_distance(); }
  /// What an evaluation has to warn of for a model with this many classes. It is usually empty.
  virtual std::string caveat(int64_t /*classes*/) const { return {}; }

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
  /// The points, of which those beyond the ball or [0, 1] are projected.
  at::Tensor made_allowed(const nn::Batch& batch, const at::Tensor& given) const;
  kernels::RngKey rng_key_for(const nn::Batch& batch) const;

 private:
  /// `effort`, unless null, receives each sample's steps and passes.
  kernels::StepResult perturb(const nn::Classifier& model, const nn::Batch& given,
                              const Objective& objective, const Progress& progress = {},
                              Result* effort = nullptr) const;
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

/// An attack by its registered name, with the options that differ from its defaults.
struct AttackChoice {
  std::string name;
  Options options = {};
  /// Builds an attack that no registry has. The options then only tell it from others.
  std::function<std::shared_ptr<Attack>(const Threat&)> build = {};
};

}  // namespace temper::attacks
