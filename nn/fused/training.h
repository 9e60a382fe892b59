#pragma once

#include <temper/kernels/layers.h>
#include <temper/kernels/workspace.h>
#include <temper/nn/classifier.h>
#include <temper/nn/fused/recomputed.h>
#include <temper/nn/interceptor.h>

#include <set>

namespace temper::nn::fused {

/// Takes over those convolutions of a training pass that the tuned CPU back end or a GPU's plans do
/// faster, with both their gradients. It serves one thread at a time.
class TrainingConvolutions : public std::enable_shared_from_this<TrainingConvolutions> {
 public:
  /// Whether this pass of `model`, which holds this, is to take a GPU's layers. At the first such
  /// pass in each type, they are compared with plain autograd.
  bool uses_gpu_layers(const Classifier& model, const at::Tensor& images);

  /// Offers an intercepted operation to these layers. Returns whether they have done it.
  bool take_over(const c10::OperatorHandle& op, Interceptor::Stack& stack);

  /// Layers of one shape share one convolution, and load their weights into it in turn.
  kernels::Convolution& convolution(const kernels::ConvolutionShape& shape);

  /// The maps, or a copy in this layout.
  at::Tensor in_layout(const at::Tensor& maps, at::MemoryFormat layout);
  /// The maps that `recipe` gives, channels-last.
  at::Tensor recompute(const ActivationRecipe& recipe);
  /// Says what the next pass gets. The convolutions for more than a few sizes of images are not
  /// kept.
  void expect(const at::Tensor& images);

  void end_pass() { activations_.forget(); }
  /// Frees its buffers now, and again after the next backward pass, to make room for an attack.
  void release_memory();
  void begin_backward();

 private:
  void free_buffers();
  /// Undefined if libtorch's is as fast.
  at::Tensor try_on_cpu(const kernels::ConvolutionShape& shape, const at::Tensor& input,
                        const at::Tensor& weight);

  std::unique_ptr<kernels::LayerBackend> layers_ = kernels::tuned_cpu_layers();
  std::vector<std::pair<kernels::ConvolutionShape, std::unique_ptr<kernels::Convolution>>> made_;
  RecomputedActivations activations_;
  bool frees_after_backward_ = false;
  /// Short-lived maps of this size would leave holes in the heap, or be paged in anew.
  std::shared_ptr<kernels::Workspace> copies_ = std::make_shared<kernels::Workspace>();
  std::set<std::vector<int64_t>> image_sizes_;
  /// How a GPU's layers differ from plain autograd, for each type that has been tried.
  std::map<at::ScalarType, std::string> disagreements_;
};

}  // namespace temper::nn::fused
