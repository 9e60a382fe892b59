#include <temper/train/checkpoint.h>

namespace temper::train {

io::Tensors copy_to_cpu(io::Tensors tensors) {
  for (auto& [key, tensor] : tensors)
    tensor = tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
  return tensors;
}

Checkpoint Checkpoint::copy_on_cpu() const {
  Checkpoint copy = *this;
  copy.losses = losses.cpu().clone();
  for (const auto& [prefix, part] : copy.parts()) {
    if (part != &copy.best) *part = copy_to_cpu(*part);  // those are replaced, and never changed
  }
  return copy;
}

}  // namespace temper::train
