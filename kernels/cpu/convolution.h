#pragma once

#include <temper/kernels/layers.h>
#include <temper/kernels/workspace.h>

namespace temper::kernels::cpu {

/// oneDNN's direct convolution on packed weights, writing into `workspace`.
std::unique_ptr<Convolution> direct_convolution(const ConvolutionShape& shape,
                                                Workspace& workspace);

/// Winograd's, where the shape allows it and the batch is large enough, and otherwise that one.
/// The choice depends on nothing else, so that every run rounds alike.
std::unique_ptr<Convolution> fastest_convolution(const ConvolutionShape& shape,
                                                 Workspace& workspace);

}  // namespace temper::kernels::cpu
