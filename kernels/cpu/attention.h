#pragma once

#include <temper/kernels/workspace.h>

namespace temper::kernels::cpu {

/// Computes `LayerBackend::attention` on Temper's own GEMM. It keeps the softmax's weights in
/// `workspace` for the backward pass.
at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     double scale, Workspace& workspace);

}  // namespace temper::kernels::cpu
