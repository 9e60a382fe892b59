#pragma once

#include <temper/attacks/attack.h>
#include <temper/data/dataset.h>
#include <temper/eval/smoothing.h>
#include <temper/nn/batch.h>
#include <temper/nn/classifier.h>
#include <temper/nn/precision.h>

namespace temper::eval {

using attacks::AttackChoice;

/// What the attacks' passes compute in. Verdicts are taken in fp32, or in fp64 if the search is.
enum class Precision : uint8_t { automatic, fp32, tf32, fp64, bf16, fp16 };
inline const std::vector<std::string> kPrecisionNames{"auto", "fp32", "tf32",
                                                      "fp64", "bf16", "fp16"};

inline const std::string& name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}

/// All that decides an evaluation's verdicts, beside the model and the data.
struct Settings {
  /// The threats share one norm and have rising epsilons. An adversarial example at one epsilon
  /// counts at all later ones. Without any threat, the images are only classified.
  std::vector<Threat> threats = {};
  /// Registered attacks or suites of them, which run in turn.
  std::vector<AttackChoice> attacks = {};
  /// Each option goes to every attack that has it, or to one attack if named as in "rays.steps".
  Options attack_options = {};
  uint64_t seed = 0;
  Precision precision = Precision::fp32;
  /// The passes of a randomised model that each verdict is the majority of; by default 21.
  std::optional<int64_t> draws = {};
  /// With it, the smoothed classifier is certified and attacked in the model's place.
  std::optional<Smoothing> smoothing = {};

  /// The attacks' names, with commas between them.
  std::string attack_names() const;
  /// `attack_options` together with each attack's own.
  Options all_attack_options() const;
  /// The type of the images that the model gets.
  at::ScalarType type() const { return precision == Precision::fp64 ? at::kDouble : at::kFloat; }
  nn::Precision autocast() const;
};

struct Job {
  nn::Classifier model;
  data::Dataset dataset;
  Settings settings = {};
  /// The model that a transfer attack searches in place of the model that is judged.
  std::optional<nn::Classifier> surrogate = {};
  /// Where the models are.
  at::Device device = at::kCPU;
  int64_t batch_size = 250;
  /// What has come up in opening the model and the data, for the report.
  std::vector<std::string> warnings = {};

  const nn::Classifier& searched() const { return surrogate ? *surrogate : model; }

  /// A batch of the samples with these indices, which are also its key.
  nn::Batch batch(const at::Tensor& samples) const;
};

}  // namespace temper::eval
