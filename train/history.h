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

/// What a run has measured.
struct History {
  std::vector<EpochRecord> epochs = {};
  /// Counted from 1; 0 before the first ends.
  int64_t best_epoch = 0;
  /// The scores on the test set, once the run has finished.
  Scores best_test = {};
  Scores last_test = {};
  std::string test_fingerprint = {};

  /// Returns whether this epoch is the new best: by validation, with ties going to the other of the
  /// two accuracies and then to the earlier epoch. Without validation, the latest is.
  bool add(const EpochRecord& record, bool by_robustness);
};

}  // namespace temper::train
