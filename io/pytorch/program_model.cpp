#include <temper/io/pytorch/exported.h>
#include <temper/io/pytorch/program_model.h>
#include <temper/io/pytorch/script.h>
#include <temper/nn/models/network_model.h>

#include <ATen/ATen.h>

namespace temper::io {
namespace {

struct ProgramModel : nn::NetworkModel {
  struct Options {
    /// Whether the graph follows train and eval mode. Weights that do not state it stay in eval
    /// mode.
    bool train_mode = false;
    void visit(Fields& field) { field("train_mode", train_mode, "").is_internal = true; }
  };

  ProgramModel(const nn::ModelSpec& spec, const Options& options)
      : NetworkModel(spec, [=] { return load(spec, options.train_mode); }, options.train_mode) {}

  static std::shared_ptr<nn::Network> load(const nn::ModelSpec& spec, bool for_training) {
    if (!spec.program.defined() || spec.program.scalar_type() != at::kByte)
      refuse("a '", spec.arch, "' model comes from a file; name that as model.weights");
    const std::string_view bytes(static_cast<const char*>(spec.program.const_data_ptr()),
                                 spec.program.nbytes());
    return spec.arch == kExportedArch
               ? parse_exported(bytes, "its program", spec.placement, for_training)
                     .classifier.network()
               : load_script(bytes, "its program", spec.placement).network();
  }
};

const bool kProgramsAdded =
    nn::models().add<ProgramModel>(kExportedArch, "the graph of the archive in model.weights") &&
    nn::models().add<ProgramModel>(kScriptArch, "the TorchScript program in model.weights");

}  // namespace

nn::ModelSpec with_program(nn::ModelSpec spec, std::string_view bytes, ModelKind kind,
                           const at::TensorOptions& placement) {
  spec.arch = kind == ModelKind::script ? kScriptArch : kExportedArch;
  spec.program =
      at::from_blob(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, at::kByte).clone();
  spec.placement = placement;
  spec.options = {{"train_mode", true}};
  return spec;
}

}  // namespace temper::io
