#pragma once

#include <temper/attacks/sample_results.h>
#include <temper/eval/plan.h>

namespace temper::eval {

/// What the draws have shown for each sample. All are zero for one whose class is not its label.
struct Votes {
  /// The draws that gave the label, and all that were counted.
  at::Tensor for_label;
  at::Tensor draws;
  /// In the threats' norm. It is zero for an abstention too.
  at::Tensor radii;

  /// Makes them, and has them stored with `results`.
  static Votes beside(attacks::SampleResults& results);
};

/// Takes samples through a plan's stages for the smoothed classifier, as `attacks::Cascade` does
/// for a plain one.
struct Certifier {
  const Job& job;
  const Diagnosis& diagnosis;
  const Plan& plan;
  attacks::SampleResults& results;
  const Votes& votes;
  std::function<nn::Batch(const at::Tensor& samples)> fetch;
  /// It is told often how many samples are done, and throws to stop the work.
  std::function<void(double done)> progress;

  /// Chooses each sample's class, and bounds its radius.
  void certify(const at::Tensor& samples) const;
  /// Attacks those that have no certificate for the attack's threat.
  void attack(const attacks::Attack& attack, const at::Tensor& samples) const;
};

/// One batch of the first sample's noisy copies.
at::Tensor noisy_probe(const Job& job);

}  // namespace temper::eval
