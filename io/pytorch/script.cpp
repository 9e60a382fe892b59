#include <temper/core/error.h>
#include <temper/io/pytorch/script.h>

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

namespace temper::io {
namespace {

/// Tracing writes the device of that moment into a call such as `mean.to(images.device)`.
void name_device(torch::jit::Block& block, at::Device device) {
  for (auto* node : block.nodes()) {
    for (auto* inner : node->blocks()) name_device(*inner, device);
    if (node->outputs().size() != 1 || node->output()->type() != c10::DeviceObjType::get() ||
        (node->kind() != c10::prim::Constant && node->kind() != c10::aten::device))
      continue;
    const torch::jit::WithInsertPoint before(node);
    node->output()->replaceAllUsesWith(block.owningGraph()->insertConstant(device));
  }
}

}  // namespace

nn::Classifier load_script(std::string_view bytes, const Path& path,
                           const at::TensorOptions& options) {
  std::istringstream stream{std::string(bytes)};
  torch::jit::Module module;
  try {
    module = torch::jit::load(stream, options.device());
  } catch (const std::exception& error) {
    refuse(path.string(), " is not TorchScript that this libtorch can load: ", message_of(error));
  }
  if (!module.find_method("forward")) refuse(path.string(), " has no forward method");
  for (auto* function : module._ivalue()->compilation_unit()->get_functions())
    name_device(*torch::jit::toGraphFunction(*function).graph()->block(), options.device());
  nn::Classifier classifier(module);
  for (const auto& [key, tensor] : classifier.network()->state()) {
    if (tensor.is_floating_point()) tensor.set_data(tensor.detach().to(options));
  }
  return classifier;
}

}  // namespace temper::io
