#pragma once

#include <temper/attacks/threat.h>
#include <temper/core/options.h>
#include <temper/data/dataset.h>
#include <temper/nn/batch.h>
#include <temper/nn/classifier.h>
#include <temper/nn/precision.h>

namespace temper::eval {

/// All that decides an evaluation's verdicts, beside the model and the data.
struct Settings {
  /// From `norms()`.
  std::string norm = "linf";
  /// In rising order. An adversarial example at one counts at all after it.
  std::vector<double> radii = {8.0 / 255};
  /// "autoattack", "rand", "fast" or a registered attack, or several with commas between them. If
  /// it is empty, the images are only classified.
  std::string attack = "autoattack";
  std::optional<int64_t> steps = {};
  std::optional<double> step_size = {};
  std::optional<int64_t> restarts = {};
  uint64_t seed = 0;
  /// Of the search. Verdicts are never taken in less than fp32.
  nn::Precision precision = nn::Precision::fp32;
  /// The attacks' own options, or a suite's `eot`. Each goes to every attack that has it, or as in
  /// "rays.steps" to one.
  OptionTexts options = {};
  /// The passes of a randomised model that each verdict is the majority of; by default 21.
  std::optional<int64_t> draws = {};
  /// Whether a search in fp32 leaves a GPU's convolutions in TF32, as PyTorch does.
  bool tf32 = false;
};

struct Job {
  nn::Classifier model;
  data::Dataset dataset;
  Settings settings = {};
  /// For a transfer attack: the model that is searched in place of the one that is judged.
  std::optional<nn::Classifier> surrogate = {};
  /// Where the models are, and the type that they take.
  at::Device device = at::kCPU;
  at::ScalarType type = at::kFloat;
  int64_t batch_size = 250;
  /// What has come up in opening the model and the data, for the report.
  std::vector<std::string> doubts = {};

  const nn::Classifier& searched() const { return surrogate ? *surrogate : model; }

  /// These samples, keyed by their indices.
  nn::Batch batch(const at::Tensor& samples) const {
    const auto pixels = dataset.fetch(samples).cpu();
    // On the CPU, because a GPU multiplies by the reciprocal, which rounds otherwise.
    return {.images = pixels.to(type).div(255).to(device),
            .labels = dataset.labels.index({samples}).to(device),
            .key = nn::DrawKey{settings.seed, 0, samples},
            .trusted = true};
  }
};

}  // namespace temper::eval
