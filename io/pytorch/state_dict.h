#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/nn/models/model.h>

/// Making sense of weights that come without a description.
namespace temper::io {

struct StateDict {
  /// The weights, without the prefixes that wrappers add, and without tensors known to be unused.
  Tensors weights;
  /// The input normalisation, if the file has tensors for it.
  std::optional<nn::Normalisation> normalisation;

  /// What was left out of `weights`.
  std::vector<std::string> skipped = {};
  /// The prefixes of all the networks in the file, if there are several.
  std::vector<std::string> networks = {};

  static StateDict tidy(const Tensors& stored);

  /// Leaves out, and returns, the keys that lie apart from all of `model`'s layers, such as a
  /// loss's weights. One that looks like a layer or a normaliser stays, to be refused.
  std::vector<std::string> drop_keys_beside(const nn::Model& model);

  /// The built-in architectures that have these keys and shapes.
  std::vector<std::string> architectures() const;
  /// Sets the class and channel counts that the tensors show.
  void read_sizes(nn::ModelSpec& spec) const;
};

}  // namespace temper::io
