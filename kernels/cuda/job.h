#pragma once

#include <temper/kernels/cuda/epilogue.h>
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
  Epilogue epilogue = {};
  /// The layer's input, which takes the place of the weights in a job for the weight gradient.
  at::Tensor layer_input = {};

  /// Uninitialised.
  at::Tensor empty_result() const;
  /// All that a plan depends on, in words.
  std::string kind() const;
};

/// One way to do all jobs of a kind.
struct Plan {
  std::string name;
  std::function<EpilogueResults(const Job&)> run;
};

/// ATen's convolution and a pointwise kernel. It does any job, and defines the results.
Plan aten_plan();
/// Plans like `aten_plan` that convolve channels-first maps, which pays without tensor cores.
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

/// Runs a job by the plan that kernels/plans.h has for it.
EpilogueResults run(const Job& job);

}  // namespace temper::kernels::cuda
