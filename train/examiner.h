#pragma once

#include <temper/eval/plan.h>
#include <temper/train/history.h>
#include <temper/train/run_folder.h>
#include <temper/train/splits.h>

namespace temper::train {

/// Scores a run's weights, on all ranks together. Each score is nothing if a stop was requested.
class Examiner {
 public:
  /// The recipe and the splits must outlive this.
  Examiner(const Recipe& recipe, const Splits& splits, at::Device device,
           std::shared_ptr<dist::Group> group);

  std::optional<Scores> validate(const nn::Classifier& model) const;
  std::optional<Scores> test(const std::string& title, const nn::ModelSpec& spec,
                             const io::Tensors& weights) const;
  /// Runs `evaluation.final` on the folder's best `weights`, or goes on with it, and returns its
  /// report. Throws cli::Stopped if a stop is requested.
  eval::Json judge(const RunFolder& folder, const nn::ModelSpec& spec,
                   const io::Tensors& weights) const;

 private:
  std::shared_ptr<nn::Model> model_with(const nn::ModelSpec& spec,
                                        const io::Tensors& weights) const;
  std::optional<Scores> measure(const std::string& title, const nn::Classifier& model,
                                const data::Dataset& dataset, const at::Tensor& samples,
                                bool on_each_rank) const;

  const Recipe& recipe_;
  const Splits& splits_;
  at::Device device_;
  std::shared_ptr<dist::Group> group_;
  std::unique_ptr<attacks::Attack> attack_;
};

}  // namespace temper::train
