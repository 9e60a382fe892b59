#pragma once

#include <temper/core/registry.h>
#include <temper/kernels/descent.h>
#include <temper/train/schedule_state.h>

#include <ATen/core/Tensor.h>

#include <set>

namespace temper::train {

using NamedTensors = std::map<std::string, at::Tensor>;

/// A rule that updates parameters from their gradients. Unlike libtorch's optimizers, it keeps its
/// state as named tensors, which a checkpoint can hold, and updates all parameters at once.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Parameters without a gradient are left alone.
  virtual void step(const ScheduleState& now) = 0;
  /// Gives the step's mean loss over all ranks. With `anew`, it first computes the loss and the
  /// gradients again, at the present weights and on the same adversarial examples.
  using Closure = std::function<at::Tensor(bool anew)>;
  /// If this is true, `step_with` takes the place of `step`.
  virtual bool takes_closure() const { return false; }
  virtual void step_with(const ScheduleState& now, const Closure& /*closure*/) { step(now); }
  /// `accuracy` is that under attack in validation, or NaN without one.
  virtual void end_epoch(double /*loss*/, double /*accuracy*/) {}
  /// What a recipe records of an optimizer that a program has given.
  virtual Options settings() const { return {}; }
  /// Any state beside `state()`, as bytes for a checkpoint, and the way back.
  virtual std::string save() const { return {}; }
  virtual void load(const std::string& /*saved*/) {}
  /// Whether `step` reads only its argument's `on_device`, where that is defined.
  virtual bool capturable() const { return false; }
  void exempt_from_decay(const at::Tensor& parameter) {
    undecayed_.insert(parameter.unsafeGetTensorImpl());
  }

  /// The tensors themselves: writing to them restores the state.
  const NamedTensors& state() const { return state_; }

 protected:
  explicit Optimizer(NamedTensors parameters) : parameters_(std::move(parameters)) {}

  /// The weights and the gradients of the parameters that have a gradient.
  std::vector<at::Tensor> weights() const;
  std::vector<at::Tensor> gradients() const;
  /// Picks from `all` the tensors that weight decay applies to. `all` has a tensor for each
  /// parameter that has a gradient.
  std::vector<at::Tensor> decaying(const std::vector<at::Tensor>& all) const;
  std::vector<at::Tensor> slot(const std::string& name) const;

  /// The parameters as the descent kernel takes them, with `slots` as velocity, square and steps.
  std::vector<kernels::Descending> descending(const std::vector<std::string>& slots) const;

  void add_slot(const std::string& name,
                const std::function<at::Tensor(const at::Tensor&)>& initial);

 private:
  NamedTensors parameters_;
  NamedTensors state_;
  std::set<const c10::TensorImpl*> undecayed_;
};

/// "sgd" and "adamw", which follow PyTorch's.
Registry<Optimizer, NamedTensors>& optimizers();

}  // namespace temper::train
