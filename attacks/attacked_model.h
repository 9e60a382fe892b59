#pragma once

#include <temper/attacks/objective.h>
#include <temper/core/error.h>
#include <temper/core/options.h>
#include <temper/kernels/recycled_memory.h>
#include <temper/kernels/step.h>
#include <temper/nn/fused/fast_path.h>
#include <temper/nn/guard.h>
#include <temper/nn/precision.h>

#include <ATen/core/Generator.h>
#include <c10/core/InferenceMode.h>

namespace temper::attacks {

/// Thrown when a gradient attack meets a model that gives none.
struct NoGradient : InputError {
  using InputError::InputError;
};

/// Thrown when a `Progress` callback has asked to stop. There is no result, since unfinished
/// samples would pass for robust.
struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("the attack was cancelled") {}
};

/// Called before each pass through the model with the share of the work that is done, from 0 to 1,
/// and with 1 at the end. It returns whether to go on.
using Progress = std::function<bool(double done)>;

/// How an attack reaches the model.
struct Access {
  nn::Statistics batch_norm = nn::Statistics::eval;
  bool fast_path = true;
  /// Gradients are the mean of this many passes, for a randomised model (Athalye et al., 2018).
  int64_t eot = 1;
};

/// Lists the options that attacks have in common. `eot` is null where there are no gradients.
void visit_access(Fields& field, bool& fast_path, int64_t* eot);

/// The size that a GPU pads so many samples to, so that few sizes need plans and graphs.
int64_t round_batch_size(int64_t samples);
/// `rows`, with the last one repeated until there are `count`.
at::Tensor padded_to(const at::Tensor& rows, int64_t count);

/// A model while it is under attack. All that attacking changes, in the model and on this thread,
/// is put back when this ends.
class AttackedModel {
 public:
  AttackedModel(const nn::Classifier& model, const at::Tensor& images, const Access& access,
                Progress progress = {});

  /// The model's logits, without an autograd graph.
  at::Tensor logits(const at::Tensor& points) const;
  /// Returns what `logits` does, but sooner if each point is close to its sample's previous point.
  at::Tensor logits_after_small_changes(const at::Tensor& points, const at::Tensor& samples) const;

  /// The plain module's logits in full precision, which decide every reported figure. A `voting`
  /// model gives each class's votes instead.
  at::Tensor plain_logits(const at::Tensor& points) const;

  /// The logits and the objective are those of the last pass.
  struct LossAndGrad {
    at::Tensor point;
    at::Tensor objective = {};
    at::Tensor gradient = {};
    at::Tensor logits = {};
  };
  /// The objective at `points`, and its gradient with respect to them.
  LossAndGrad loss_and_grad(const at::Tensor& points, const Objective& objective,
                            const nn::Batch& batch, const at::Tensor& clean_logits) const;

  /// `work(inputs)`, as a CUDA Graph where it recurs and the fast path allows. See
  /// kernels::CudaGraphCache.
  kernels::TensorVector replayed(const std::string& name, const kernels::TensorVector& inputs,
                                 const kernels::Operation& work) const;

  /// Whether the model's passes take the GPU path and never wait for the GPU, so that a CUDA Graph
  /// can hold them.
  bool capturable() const;

  const nn::Classifier& model() const { return model_; }
  /// The model's fast path, or null if the access options rule it out.
  const nn::fused::FastPath* fast_path() const { return fast_ ? &*fast_ : nullptr; }

  /// Reports how far a search has come. Throws Cancelled if the caller wants the search to stop.
  void advance(double done) const;
  /// Adds to the step counts, for a search whose samples take different numbers of steps. `rows`
  /// index the images that the search began with.
  void add_steps(const at::Tensor& rows, const at::Tensor& steps) const;
  /// What was added for each sample; if nothing was, the gradients taken, or else the calls of
  /// `logits`.
  at::Tensor steps() const;
  /// Adds to the samples' passes, as `add_steps` does.
  void add_passes(const at::Tensor& rows, const at::Tensor& passes) const;
  /// What was added for each sample; if nothing was, an equal share of `pass_count`.
  at::Tensor passes() const;
  /// One for each image that has gone forward, and one for each that has gone backward. A replayed
  /// CUDA Graph does not count by itself, so its caller corrects this.
  int64_t& pass_count() const { return pass_count_; }

 private:
  /// Undoes what a randomised model draws from libtorch's global generator.
  class GeneratorGuard {
   public:
    explicit GeneratorGuard(at::Device device);
    ~GeneratorGuard();
    GeneratorGuard(const GeneratorGuard&) = delete;
    GeneratorGuard& operator=(const GeneratorGuard&) = delete;

   private:
    at::Generator generator_;
    at::Tensor state_;
  };

  at::Tensor forward(const at::Tensor& points) const;
  using GradOutput = std::function<at::Tensor(const at::Tensor& logits, const at::Tensor& input)>;
  at::Tensor input_gradient(const at::Tensor& points, const GradOutput& grad_output) const;
  LossAndGrad loss_and_grad_once(const at::Tensor& points, const Objective& objective,
                                 const nn::Batch& batch, const at::Tensor& clean_logits) const;

  /// The same, for so few samples at a time that the model keeps little for their gradient.
  LossAndGrad loss_and_grad_in_parts(const at::Tensor& points, const Objective& objective,
                                     const nn::Batch& batch, const at::Tensor& clean_logits) const;

  nn::Classifier model_;
  Access access_;
  c10::InferenceMode differentiable_{false};
  at::NoGradGuard without_grad_;
  nn::Autocast uncached_;
  GeneratorGuard host_generator_{at::kCPU};
  std::optional<GeneratorGuard> device_generator_;
  nn::BnStateGuard state_;
  std::optional<nn::fused::FastPath> fast_;
  mutable std::optional<kernels::RecycledMemory> recycled_;

  Progress progress_;
  int64_t samples_;
  mutable double done_ = 0;
  mutable int64_t gradients_ = 0;
  mutable int64_t queries_ = 0;
  mutable int64_t pass_count_ = 0;
  mutable at::Tensor steps_;
  mutable at::Tensor passes_;
};

}  // namespace temper::attacks
