#pragma once

#include <temper/kernels/layers.h>
#include <temper/kernels/workspace.h>

/// Each writes into `workspace`. With `bf16` they may round the factors of their products to it.
namespace temper::kernels::cpu {

/// oneDNN's direct convolution on packed weights.
std::unique_ptr<Convolution> onednn_convolution(const ConvolutionShape& shape, Workspace& workspace,
                                                bool bf16);

constexpr int64_t kMostNarrowWeights = int64_t{128} * 128 * 9;
/// Whether the weights stay in cache, and the channels suit Temper's own GEMM.
bool is_narrow(const ConvolutionShape& shape);
/// Temper's own for a narrow layer in floats, with the next layer fused in, and else oneDNN's.
std::unique_ptr<Convolution> direct_convolution(const ConvolutionShape& shape, Workspace& workspace,
                                                bool bf16 = false);

/// Whether the input has so few channels that oneDNN's backward pass leaves most of each vector
/// idle.
bool is_stem(const ConvolutionShape& shape);
std::unique_ptr<Convolution> stem_convolution(const ConvolutionShape& shape, Workspace& workspace);

/// Whether Winograd's algorithm applies, and pays on a batch of this size.
bool winograd_pays(const ConvolutionShape& shape, int64_t batch = int64_t{1} << 20);
/// A convolution by Winograd's algorithm, which runs directly on batches where that does not pay.
std::unique_ptr<Convolution> winograd_convolution(const ConvolutionShape& shape,
                                                  Workspace& workspace, bool bf16);

}  // namespace temper::kernels::cpu
