#pragma once

#include <temper/io/safetensors.h>
#include <temper/nn/classifier.h>

#include <set>

namespace temper::io {

struct Script {
  nn::Classifier classifier;
  Tensors state;
  /// The keys of the parameters.
  std::set<std::string> trained = {};
};

/// Loads a scripted, traced or frozen module. That runs code from the file, which must be trusted.
Script load_script(std::string_view bytes, const Path& path, const at::TensorOptions& options);

}  // namespace temper::io
