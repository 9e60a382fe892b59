#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/nn/models/model.h>
#include <temper/train/schedule_state.h>

namespace temper::train {

/// A moving average of a model's parameters. Running statistics are the live model's.
class WeightAverage {
 public:
  explicit WeightAverage(std::shared_ptr<nn::Model> live);

  /// Keeps the schedule's share of the average, and takes the rest from the live parameters.
  void update(const ScheduleState& now);
  /// The averaged model, with the live model's present buffers.
  const std::shared_ptr<nn::Model>& model() const;
  /// The tensors themselves: writing to them restores the state.
  io::Tensors state() const;

 private:
  std::shared_ptr<nn::Model> live_;
  std::shared_ptr<nn::Model> averaged_;
};

}  // namespace temper::train
