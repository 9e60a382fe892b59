#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/nn/precision.h>
#include <temper/train/history.h>
#include <temper/train/metric_accumulator.h>
#include <temper/train/planning.h>

namespace temper::train {

io::Tensors copy_to_cpu(io::Tensors tensors);

/// All that a run needs to go on. It is one file, so that no crash can leave its parts at odds.
struct Checkpoint {
  std::string recipe = {};
  std::string data_fingerprint = {};
  History history = {};

  /// The progress of the epoch after the history's last: the steps taken, each step's summed loss,
  /// and the time that they took.
  int64_t steps = 0;
  at::Tensor losses = {};
  double seconds = 0;
  nn::LossScaler scaler = {};

  io::Tensors model = {};
  io::Tensors best = {};
  /// The averaged parameters, if the recipe asks for them.
  io::Tensors average = {};
  io::Tensors optimizer = {};
  /// Where ranks keep their own buffers: each one's values, stacked by rank.
  io::Tensors rank_buffers = {};
  io::Tensors defense = {};
  /// The metrics of the epoch that is under way.
  MetricAccumulator metrics = {};
  StoredPlans plans = {};

  /// A copy with tensors of its own, which later steps leave alone.
  Checkpoint copy_on_cpu() const;
  /// Each set of tensors, with its name.
  std::map<std::string, io::Tensors*> parts() {
    return {{"model", &model},         {"best", &best},          {"average", &average},
            {"optimizer", &optimizer}, {"ranks", &rank_buffers}, {"defense", &defense},
            {"terms", &metrics.terms}};
  }
};

}  // namespace temper::train
