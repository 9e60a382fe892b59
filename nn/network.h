#pragma once

#include <temper/core/submodules.h>

namespace temper::nn {

/// A model of any kind: a C++ architecture, TorchScript, an exported graph, a Python module, or a
/// kind of your own. A `Classifier` is the handle on one.
class Network {
 public:
  virtual ~Network() = default;

  /// Logits, through ATen and under autograd, with each submodule in the mode that it is in.
  virtual at::Tensor forward(const at::Tensor& images) = 0;
  /// All of its modes, parameters and buffers. Whatever is left out is neither guarded nor trained.
  virtual Submodules submodules() = 0;

  /// Another of the same kind, with tensors of its own. Training needs it, and attacks do not.
  virtual std::shared_ptr<Network> twin() const;

  /// True promises that a forward pass always does the same operations on the same parameters and
  /// buffers, given the images' shape and the layers' modes, and writes no buffer in eval mode. The
  /// model is then recorded once, and a training step on it may be captured as a CUDA Graph.
  virtual bool has_fixed_structure() const { return false; }

  /// A copy with a new last layer for this many classes; null if it has that many, or is not one
  /// whose last layer is known.
  virtual std::shared_ptr<Network> with_classes(int64_t /*classes*/) const { return nullptr; }

  /// The keys that its own framework would save, each with the key in `state()` of its tensor. It
  /// is empty if those are the same.
  virtual std::map<std::string, std::string> saved_keys() const { return {}; }

  /// Called after each training step. A network whose passes replace a buffer moves the new values
  /// into the tensor that it first listed.
  virtual void settle_state() {}

  /// The network's parameters and buffers under their full keys, as PyTorch's state_dict has them.
  std::map<std::string, at::Tensor> state();
};

/// Gives an intermediate output a name, for `Classifier::features`. Call it in a forward pass.
void name_feature(const std::string& name, const at::Tensor& value);

/// While it lives, it gathers what this thread's forward passes name.
class FeatureCollector {
 public:
  FeatureCollector();
  ~FeatureCollector();
  FeatureCollector(const FeatureCollector&) = delete;
  FeatureCollector& operator=(const FeatureCollector&) = delete;

  std::map<std::string, at::Tensor> features;

 private:
  FeatureCollector* outer_;
};

}  // namespace temper::nn
