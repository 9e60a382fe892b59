#include <temper/io/program_model.h>
#include <temper/io/pytorch/exported.h>
#include <temper/io/pytorch/script.h>

#include <ATen/ATen.h>
#include <torch/csrc/jit/api/module.h>

namespace temper::io {
namespace {

class ProgramModel : public nn::Model {
 public:
  using Options = NoOptions;

  ProgramModel(const nn::ModelSpec& spec, Options /*options*/) : Model(spec) {
    if (!spec.program.defined() || spec.program.scalar_type() != at::kByte)
      refuse("a '", spec.arch, "' model comes from a file; name that as model.weights");
    const std::string_view bytes(static_cast<const char*>(spec.program.const_data_ptr()),
                                 spec.program.nbytes());
    if (spec.arch == kExportedArch) {
      adopt(parse_exported(bytes, "its program", spec.placement));
    } else {
      adopt(load_script(bytes, "its program", spec.placement));
      program_->script()->eval();
    }
  }

 private:
  template <class Loaded>
  void adopt(const Loaded& loaded) {
    program_ = loaded.classifier;
    for (const auto& [key, tensor] : loaded.state) {
      auto name = key;
      std::ranges::replace(name, '.', '/');
      loaded.trained.contains(key) ? register_parameter(name, tensor, tensor.is_floating_point())
                                   : register_buffer(name, tensor);
    }
  }

  at::Tensor logits(const at::Tensor& normalised) override {
    // A rank without samples still needs a graph to every weight, and programs take no empty batch.
    if (normalised.size(0) > 0) return (*program_)(normalised);
    return (*program_)(at::constant_pad_nd(normalised, {0, 0, 0, 0, 0, 0, 0, 1})).slice(0, 0, 0);
  }

  std::optional<nn::Classifier> program_;
};

const bool kProgramsAdded =
    nn::models().add<ProgramModel>(kExportedArch, "the graph of the archive in model.weights") &&
    nn::models().add<ProgramModel>(kScriptArch, "likewise for TorchScript");

}  // namespace

nn::ModelSpec with_program(nn::ModelSpec spec, std::string_view bytes, ModelKind kind,
                           const at::TensorOptions& placement) {
  spec.arch = kind == ModelKind::script ? kScriptArch : kExportedArch;
  spec.program =
      at::from_blob(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, at::kByte).clone();
  spec.placement = placement;
  return spec;
}

}  // namespace temper::io
