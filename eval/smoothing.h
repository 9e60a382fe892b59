#pragma once

#include <temper/attacks/threat.h>
#include <temper/core/options.h>

namespace temper::eval {

/// Certification by randomised smoothing (Cohen et al., 2019; arXiv:1902.02918).
struct Smoothing {
  /// The draws whose majority is the class that is to be certified.
  static constexpr int64_t kChoosingDraws = 100;
  /// The draws whose majority decides whether an attack has succeeded.
  static constexpr int64_t kJudgingDraws = 1000;

  /// The standard deviation of the noise, for pixels in [0, 1].
  double sigma = 0;
  /// The chance, for each sample, that its certificate is wrong.
  double alpha = 0.001;
  /// The most draws that are counted for a sample.
  int64_t draws = 100'000;
  /// Whether a sample leaves once every epsilon is decided. By default it does if they are given.
  std::optional<bool> stops_early = {};

  void visit(Fields& field);
  Options values() const;

  /// The numbers of draws after which the votes are looked at. They share `alpha` equally.
  std::vector<int64_t> looks() const;
  /// The L2 radius that so many votes prove at one look. It is not positive if they prove none.
  double radius(int64_t votes, int64_t among) const;
  /// The multiples of half of sigma up to twice sigma that the draws can certify, in L2.
  std::vector<Threat> usual_threats() const;
  /// Refuses a threat that not even a unanimous vote would certify on images of so many values.
  void check_reaches(const Threat& threat, int64_t values) const;
};

/// The L2 length of the longest change of size 1 in the threat's norm, which is L2 or L∞.
double l2_per_unit(const Threat& threat, int64_t values);

/// Clopper and Pearson's lower bound on a chance, which is too high with probability `alpha` at
/// most. That is the `alpha` quantile of Beta(successes, trials - successes + 1).
double lower_confidence_bound(int64_t successes, int64_t trials, double alpha);

}  // namespace temper::eval
