#include <temper/core/error.h>
#include <temper/io/pytorch/script.h>

#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

namespace temper::io {

Script load_script(std::string_view bytes, const Path& path, const at::TensorOptions& options) {
  std::istringstream stream{std::string(bytes)};
  torch::jit::Module module;
  try {
    module = torch::jit::load(stream, options.device());
  } catch (const std::exception& error) {
    refuse(path.string(), " is not TorchScript that this libtorch can load: ", message_of(error));
  }
  if (!module.find_method("forward")) refuse(path.string(), " has no forward method");
  Tensors state;
  std::set<std::string> trained;
  for (const auto& parameter : module.named_parameters()) {
    state[parameter.name] = parameter.value;
    trained.insert(parameter.name);
  }
  for (const auto& buffer : module.named_buffers()) state[buffer.name] = buffer.value;
  for (const auto& [key, tensor] : state) {
    if (tensor.is_floating_point()) tensor.set_data(tensor.detach().to(options));
  }
  return {module, state, trained};
}

}  // namespace temper::io
