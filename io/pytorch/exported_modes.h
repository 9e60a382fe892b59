#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/nn/interceptor.h>
#include <temper/nn/network.h>

#include <set>

namespace temper::io {

/// Gives an exported graph its submodules back. One that was exported in train mode can then be put
/// in eval mode, layer by layer. They start in eval mode.
class ExportedModes {
 public:
  /// `trained` has the keys of the parameters.
  ExportedModes(const Tensors& state, const std::set<std::string>& trained);
  ExportedModes(const ExportedModes&) = delete;
  ExportedModes& operator=(const ExportedModes&) = delete;
  ~ExportedModes() = default;

  const Submodules& submodules() const { return layers_; }
  /// Runs an intercepted operation as its layer's mode demands. BatchNorm's layer is known by its
  /// buffers, and dropout follows the whole model.
  void run(const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) const;

 private:
  /// The mode of the layer that owns `value`; null unless `value` is a buffer.
  const bool* mode_of(const c10::IValue* value) const;

  std::map<std::string, bool> training_{{"", false}};
  std::map<const c10::TensorImpl*, const bool*> by_buffer_;
  Submodules layers_;
};

}  // namespace temper::io
