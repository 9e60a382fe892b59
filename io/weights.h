#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/nn/models/model.h>

namespace temper::io {

/// Writes the model's state under PyTorch's keys, with all that `load_model` needs as metadata.
void save_model(const Path& path, const nn::Model& model,
                const std::vector<std::string>& class_names = {});
/// `logits` are the model's on made-up images, for weights whose architecture the file cannot name.
void save_model(const Path& path, const nn::ModelSpec& spec, const Tensors& state,
                const std::vector<std::string>& class_names,
                const std::vector<double>& logits = {});

struct LoadedModel {
  std::shared_ptr<nn::Model> model;
  std::vector<std::string> class_names;
  std::vector<double> stated_logits = {};
};

/// Builds the model that `save_model` wrote, on the CPU and in eval mode.
LoadedModel load_model(const Path& path);
/// What some weights need beside their file.
struct Loading {
  /// Allows TorchScript and Python code. `trusted_code` allows the code of that name alone.
  bool trust = false;
  std::string trusted_code = {};
  /// Where weights that bring their own program compute.
  at::TensorOptions placement = at::kFloat;
  /// For the weights of a model that a program has given, a network of the same kind to hold them.
  std::shared_ptr<const nn::Network> network = {};
};

LoadedModel load_model(Safetensors content, const Path& path, const Loading& loading = {});

/// A model for these tensors, without their values yet. It gives up early on one that is far larger
/// than they are.
std::shared_ptr<nn::Model> make_model_for(const nn::ModelSpec& spec, const Tensors& tensors,
                                          const std::string& source);
/// Builds a model as `make_model_for` does, and gives it the tensors' values.
std::shared_ptr<nn::Model> make_model_with(const nn::ModelSpec& spec, const Tensors& tensors,
                                           const std::string& source);

/// Copies `tensors` into the model, or names the first that is missing, extra or misshapen and
/// changes nothing. `source` names the file in that message.
void load_state(nn::Model& model, const Tensors& tensors, const std::string& source);

/// The `given` network with a new last layer for these classes, if it can have one, and if stored
/// `tensors` do not show that it has kept its own.
std::shared_ptr<const nn::Network> network_for(const Tensors& tensors,
                                               const std::shared_ptr<const nn::Network>& given,
                                               int64_t classes);

/// Format 1 wrote slashes for the dots in the keys of Python models and of programs.
Tensors with_dotted_keys(const Tensors& tensors);

/// Returns the file's format version. Refuses a file without one, or with a later one than `known`.
int check_format(const Safetensors& content, int known, const Path& path);

/// The architecture whose option `code` names a Python class.
inline constexpr const char* kPythonArch = "python";
inline constexpr const char* kFormatKey = "temper_format";

}  // namespace temper::io
