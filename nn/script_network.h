#pragma once

#include <temper/nn/network.h>

namespace torch::jit {
struct Module;
}

namespace temper::nn {

/// Wraps a TorchScript module in a network that shares the module's weights and modes.
std::shared_ptr<Network> script_network(const torch::jit::Module& script);

}  // namespace temper::nn
