#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/train/history.h>
#include <temper/train/splits.h>

namespace temper::train {

/// Scores a run's weights under an attack, on all ranks together. A score is nothing if the monitor
/// of any rank has stopped it.
class Validator {
 public:
  /// The recipe and the splits must outlive this.
  Validator(const Recipe& recipe, const Splits& splits, at::Device device,
            std::shared_ptr<dist::Group> group);

  std::optional<Scores> validate(const nn::Classifier& model, Monitor& monitor) const;
  std::optional<Scores> test(const std::string& title, const nn::Classifier& model,
                             Monitor& monitor) const;

 private:
  std::optional<Scores> measure(const std::string& title, const nn::Classifier& model,
                                const data::Dataset& dataset, const at::Tensor& samples,
                                bool on_each_rank, Monitor& monitor) const;

  const Recipe& recipe_;
  const Splits& splits_;
  at::Device device_;
  std::shared_ptr<dist::Group> group_;
  std::shared_ptr<const attacks::Attack> attack_;
};

}  // namespace temper::train
