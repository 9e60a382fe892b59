#pragma once

#include <temper/eval/job.h>

namespace temper::eval {

/// What a few passes over the first samples tell of a model.
struct Diagnosis {
  int64_t classes = 0;
  bool randomised = false;
  bool has_gradient = true;
  /// A 16-bit type that the model computes in of its own accord, through its weights or an
  /// autocast.
  nn::Precision own_precision = nn::Precision::fp32;
  /// Reasons to doubt a figure that is measured on this model.
  std::vector<std::string> warnings = {};
};

/// Refuses a model that does not fit the data, or whose output depends on the rest of the batch.
Diagnosis diagnose(const Job& job);

}  // namespace temper::eval
