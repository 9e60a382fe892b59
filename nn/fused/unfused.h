#pragma once

#include <temper/nn/fused/translate.h>

/// Nodes that no back end has a layer for, and that run under plain autograd inside the graph.
namespace temper::nn::fused {

/// Whether an operation of this name acts on each value alone, and is left unfused.
bool is_unfused_elementwise(std::string_view name);

/// `call` again on the node `input`. Its other arguments must be plain values.
Node repeated_call(const Call& call, int input);
/// Over the channels, without weight and bias.
Node bare_layer_norm(int input, double eps);
Node product_of(int first, int second);

}  // namespace temper::nn::fused
