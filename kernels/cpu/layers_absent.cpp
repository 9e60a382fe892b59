// Linked in place of the tuned back end when oneDNN or Highway is missing.
#include <temper/kernels/layers.h>

namespace temper::kernels {

std::unique_ptr<LayerBackend> tuned_cpu_layers() { return nullptr; }

}  // namespace temper::kernels
