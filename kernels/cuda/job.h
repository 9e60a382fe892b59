#pragma once

#include <temper/kernels/cuda/finish.h>
#include <temper/kernels/cuda/weights.h>

#include <functional>

namespace temper::kernels::cuda {

enum class Pass : uint8_t { forward, input_gradient, weight_gradient };

/// One pass of a convolution over channels-last maps, with the elementwise work after it.
struct Job {
  ConvolutionShape shape;
  Pass pass;
  /// The layer's input going forward, and otherwise the gradient to its output.
  at::Tensor maps;
  Weights* weights = nullptr;
  Finish finish = {};
  /// For a weight gradient, in the place of the weights.
  at::Tensor layer_input = {};

  /// Uninitialised.
  at::Tensor empty_result() const;
  /// All that a plan depends on, in words.
  std::string kind() const;
};

/// One way to do all jobs of a kind.
struct Plan {
  std::string name;
  std::function<Finished(const Job&)> run;
};

/// ATen's convolution and a pointwise kernel. It does any job, and defines the results.
Plan aten_plan();
/// The same with the maps turned round for the convolution, which pays without tensor cores.
std::vector<Plan> channels_first_plans(const Job& job);
/// Temper's implicit GEMM in each tile size that suits, the likely fastest first.
std::vector<Plan> hopper_plans(const Job& job);
/// cuDNN's first few deterministic plans, or the one of that `name`. If `fused`, cuDNN does the
/// elementwise work too.
std::vector<Plan> cudnn_plans(const Job& job, bool fused, const std::string& name = {});
/// Whether `cudnn_plans` can have any.
bool suits_cudnn(const Job& job, bool fused);
/// 0 in a build without cuDNN's graph API.
int64_t cudnn_version();

/// By the plan that kernels/plans.h has for it.
Finished run(const Job& job);

}  // namespace temper::kernels::cuda
