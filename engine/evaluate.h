#pragma once

#include <temper/engine/class_matching.h>
#include <temper/engine/context.h>
#include <temper/engine/fitting.h>
#include <temper/engine/open_dataset.h>
#include <temper/engine/open_model.h>
#include <temper/eval/gate.h>
#include <temper/report/table.h>
#include <temper/store/report_reader.h>

namespace temper::engine {

using eval::Precision;
using eval::Report;

struct EvalOptions {
  /// Several epsilons in one norm give a curve, and several norms give their union too. By default
  /// it is the threat that the model was trained for, or else L∞ at 8/255.
  std::vector<Threat> threats = {};
  /// Attacks or suites by name, each on the samples that are left. By default it is AutoAttack, or
  /// sigma-zero in L0, or APGD for a transfer.
  std::vector<attacks::AttackChoice> attacks = {};
  /// Each goes to every listed attack that has it.
  Options attack_options = {};
  /// For a transfer attack: the model that is searched in place of the one that is judged.
  std::optional<io::OpenedModel> surrogate = {};
  /// By default it is fp64 for such a model, TF32 on a GPU, and else fp32.
  Precision precision = Precision::automatic;
  uint64_t seed = 0;
  /// On each rank. By default it is 250, or 32 above 128×128 pixels.
  std::optional<int64_t> batch_size = {};
  /// The passes of a randomised model that each verdict is the majority of; by default 21.
  std::optional<int64_t> draws = {};
  /// Whether a GPU's convolutions may be chosen by timing. By default they may, unless libtorch has
  /// been told to be deterministic.
  std::optional<bool> autotune = {};
  /// Keeps all adversarial examples in `Report::adversarial`, and in the folder if there is one.
  bool save_tensors = false;
  /// Writes each adversarial example into the folder as an 8-bit image.
  bool save_png = false;
  /// The thresholds that it misses are in `Report::missed_thresholds`. The attacks end as soon as
  /// `min_robust` is missed, and the report then `is_partial`.
  eval::Gate gate = {};
  /// Whether the dataset's labels stand as they are, or its class names are matched with the
  /// model's.
  Labels labels = Labels::automatic;
  /// Whether the model chooses among all of its classes, or among those that the dataset has.
  Among among = Among::automatic;
  /// Examples that were found elsewhere, for each sample of the dataset or of the set that it was
  /// limited from. They are projected and confirmed before any attack runs, and without `attacks`
  /// none does.
  at::Tensor adversarial = {};
  /// Certifies the smoothed classifier, and attacks that in the model's place. The threats are in
  /// L2 or L∞, and by default a half to two times sigma in L2.
  std::optional<eval::Smoothing> certify = {};
};

/// Attacks the model on all of the dataset, and confirms each adversarial example.
Report evaluate(const io::OpenedModel& model, const data::Dataset& dataset,
                const EvalOptions& options = {}, const Context& context = {});
/// Evaluates a model of the caller's own.
Report evaluate(const nn::Classifier& model, const data::Dataset& dataset,
                const EvalOptions& options = {}, const Context& context = {});

using store::read_report;

/// A table of models by attacks, with intervals and with a paired test against the first row.
report::Table compare(std::span<const Report> reports);

}  // namespace temper::engine
