#pragma once

#include <temper/nn/models/model.h>

namespace temper::io {

/// What RobustBench (Croce et al., 2021) knows of one of its models, and its file does not.
struct ZooEntry {
  std::string name;
  int64_t classes;
  /// "linf", "l2" or "corruptions".
  std::string threat;
  std::string arch;
  nn::Normalisation normalisation;
  /// The set of weights that RobustBench takes from a file with several; may be empty.
  std::string pick;
  /// Published, on the whole test set or on 5,000 of ImageNet's. The second is standard
  /// AutoAttack's at `eps`.
  double clean_accuracy;
  std::optional<double> robust_accuracy;
  /// The model's epsilon, if that is not the usual one for its norm.
  std::optional<double> eps = {};
  /// The name of an ImageNet model's preprocessing, as `data.preprocess` takes it.
  std::string preprocess = {};

  /// Whether the network is RobustBench's own class, which only the Python package can build.
  bool needs_python() const { return arch == "robustbench"; }
};

const std::vector<ZooEntry>& zoo();

/// A name may stand for one model in each dataset and threat. Refuses an unknown one, and says what
/// one that Temper cannot open would need.
std::vector<ZooEntry> zoo_entries(const std::string& name);

}  // namespace temper::io
