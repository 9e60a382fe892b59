// Linked in place of the tuned back end when oneDNN or Highway is missing.
#include <temper/kernels/cpu/instruction_sets.h>
#include <temper/kernels/layers.h>

namespace temper::kernels {

std::unique_ptr<LayerBackend> tuned_cpu_layers(at::ScalarType /*products*/) { return nullptr; }

void cpu::with_each_instruction_set(const std::function<void(const char*)>& /*action*/) {}

}  // namespace temper::kernels
