#pragma once

#include <temper/nn/script_network.h>

#include <c10/util/FunctionRef.h>

#include <functional>
#include <memory>

namespace temper::nn {

namespace fused {
struct Engines;
class TrainingConvolutions;
}  // namespace fused

/// A shared handle on anything that maps images in [0, 1] to logits: a C++ module, a TorchScript
/// module, a callable or any other `Network`. Keeping one between attacks also keeps its fast
/// path's buffers.
class Classifier {
 public:
  using Forward = std::function<at::Tensor(const at::Tensor&)>;

  template <std::derived_from<torch::nn::Module> Module>
    requires(!std::derived_from<Module, Network>)
  Classifier(const std::shared_ptr<Module>& module)
      : Classifier([module](const at::Tensor& images) { return module->forward(images); }, module) {
  }

  template <class Module>
  Classifier(const torch::nn::ModuleHolder<Module>& holder) : Classifier(holder.ptr()) {}

  Classifier(const torch::jit::Module& script);

  template <std::derived_from<Network> Kind>
  Classifier(const std::shared_ptr<Kind>& network) : network_(network), engines_(new_engines()) {}

  /// A callable's state is its owner's: nothing in it is switched to eval mode or restored.
  template <class Callable>
    requires(!torch::detail::is_module_holder<Callable>::value &&
             !std::same_as<Callable, Classifier> && std::convertible_to<Callable, Forward>)
  Classifier(Callable callable) : Classifier(Forward(std::move(callable)), nullptr) {}

  /// A callable whose state is all in `module`, which is then guarded like any other.
  Classifier(Forward forward, std::shared_ptr<torch::nn::Module> module);

  /// Logits from the plain module, in the mode that it is in, as float32 or wider.
  /// It never synchronises buffers, and any number of calls may precede a backward.
  at::Tensor operator()(const at::Tensor& images) const;

  /// Runs code that calls the network's layers itself, on images like these, with all that
  /// `operator()` gives a pass.
  void around_passes(const at::Tensor& images, c10::function_ref<void()> passes) const;
  /// Frees what the attacks have kept, if this is `for_training` and that is much.
  void make_room_for_training() const;

  /// Runs a forward pass and returns its intermediate outputs: "logits", "penultimate" for the
  /// input of the last linear layer, and all that the model names. Built-in residual networks name
  /// "stage1" and so on.
  std::map<std::string, at::Tensor> features(const at::Tensor& images) const;

  /// This model behind a stateless step, such as resizing, that attacks see through. The step runs
  /// under plain autograd, and does not keep the rest off the fast path.
  Classifier after(Forward preparation) const;
  /// The images after those steps, and the model without them.
  at::Tensor prepared(const at::Tensor& images) const {
    return preparation_ ? preparation_(images) : images;
  }
  Classifier unprepared() const;
  /// Tells those steps from any others; 0 if there are none.
  uint64_t preparation_id() const { return preparation_id_; }

  /// This model for one thread's training passes, in which Temper's own layers take the place of
  /// libtorch's where they are faster. Verdicts still come from the plain module.
  Classifier for_training() const;
  /// This model with libtorch's layers alone.
  Classifier plain() const;

  /// This model for attacks that must keep to plain autograd, for this `reason`.
  Classifier off_the_fast_path(std::string reason) const;
  const std::string& fast_path_ban() const { return fast_path_ban_; }

  /// This model with verdicts by majority vote over `draws` passes, for a randomised model.
  Classifier voting(int64_t draws) const;
  int64_t draws() const { return draws_; }

  bool has_fixed_structure() const { return network_->has_fixed_structure(); }

  const std::shared_ptr<Network>& network() const { return network_; }
  fused::Engines& engines() const { return *engines_; }

 private:
  static std::shared_ptr<fused::Engines> new_engines();
  at::Tensor forward_one(const at::Tensor& image) const;

  Forward preparation_;
  std::shared_ptr<Network> network_;

  std::shared_ptr<fused::Engines> engines_;
  std::shared_ptr<fused::TrainingConvolutions> training_;
  uint64_t preparation_id_ = 0;
  int64_t draws_ = 1;
  std::string fast_path_ban_;
};

}  // namespace temper::nn
