#include <temper/io/pytorch/exported.h>
#include <temper/io/pytorch/program_model.h>
#include <temper/io/pytorch/script.h>
#include <temper/nn/models/network_model.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace temper::io {
namespace {

/// A graph that was saved in eval mode, whose BatchNorm and dropout follow the modes all the same.
struct ThawedNetwork final : nn::Network {
  explicit ThawedNetwork(std::shared_ptr<nn::Network> inner) : inner(std::move(inner)) {}

  Submodules submodules() override { return inner->submodules(); }

  at::Tensor forward(const at::Tensor& images) override {
    const auto layers = inner->submodules();
    const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
      const auto argument = [&](const char* name) {
        return nn::Interceptor::argument(op, stack, name);
      };
      const auto& name = op.schema().name();
      if (name.find("dropout") != std::string::npos && argument("train") &&
          layers.front().is_training())
        *argument("train") = true;
      const auto trains = [&](const Submodule& layer) {
        const auto mean = layer.buffers.find("running_mean");
        return mean != layer.buffers.end() &&
               mean->second.is_same(argument("running_mean")->toTensor()) && layer.is_training();
      };
      if (name == "aten::batch_norm" && argument("running_mean")->isTensor() &&
          std::ranges::any_of(layers, trains))
        *argument("training") = true;
      op.callBoxed(stack);
    });
    return inner->forward(images);
  }

  std::shared_ptr<nn::Network> inner;
};

struct ProgramModel : nn::NetworkModel {
  struct Options {
    /// Whether the graph follows train and eval mode. Weights that do not state it stay in eval
    /// mode.
    bool train_mode = false;
    /// Whether it does although it was saved in eval mode.
    std::optional<bool> thawed;

    void visit(Fields& field) {
      field("train_mode", train_mode, "").is_internal = true;
      field("thawed", thawed, "").is_internal = true;
    }
  };

  ProgramModel(const nn::ModelSpec& spec, const Options& options)
      : NetworkModel(
            spec,
            [=] {
              const auto network = load(spec, options.train_mode);
              return options.thawed == true ? std::make_shared<ThawedNetwork>(network) : network;
            },
            options.train_mode) {}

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
