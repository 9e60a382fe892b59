#pragma once

#include <temper/eval/accuracy.h>

namespace temper::train {

/// One count over all ranks, or one for each rank where each keeps its own statistics. Empty if
/// there were no images. The first belongs to the saved weights.
using Scores = std::vector<eval::Accuracy>;

struct EpochRecord {
  double train_loss = 0;
  double seconds = 0;
  Scores validation = {};
  /// The means of what the defense logged.
  std::map<std::string, double> terms = {};
  /// When the epoch ended, in seconds since 1970.
  double ended = 0;
};

/// What tells two runs of one recipe apart. Parts that do not apply, or were not stored, are empty.
struct Signature {
  /// Digests of the image files that are read on demand.
  std::string training_files = {};
  std::string test_files = {};
  /// Of a model that a program has given: a digest of its keys and shapes.
  std::string structure = {};
  /// Such a model's logits and a Python loss's value, with made-up weights and images. They can be
  /// compared only under the same `conditions`, which are the device's type and the model's
  /// buffers.
  std::vector<double> logits = {};
  std::vector<double> loss = {};
  std::string conditions = {};

  /// "model" or "loss" if that computes something else than the other's; otherwise empty.
  std::string unlike(const Signature& other) const;
};

/// What a run has measured.
struct History {
  std::vector<EpochRecord> epochs = {};
  /// Counted from 1; 0 before the first ends.
  int64_t best_epoch = 0;
  /// The scores on the test set, once the run has finished.
  Scores best_test = {};
  Scores last_test = {};
  std::string test_fingerprint = {};
  Signature signature = {};

  /// Returns whether this epoch is the new best: by validation, with ties going to the other of the
  /// two accuracies and then to the earlier epoch. Without validation, the latest is.
  bool add(const EpochRecord& record, bool by_robustness);
};

}  // namespace temper::train
