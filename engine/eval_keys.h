#pragma once

#include <temper/engine/evaluate.h>

namespace temper::engine {

/// What describes the file of one model.
struct ModelKeys {
  std::string arch = {};
  std::string zoo = {};
  std::string pick = {};
  std::vector<int64_t> resize = {};
  std::vector<double> mean = {};
  std::vector<double> std = {};
  bool no_normalize = false;

  void visit(Fields& field);
};

/// An evaluation as eval-robust's flags and the keywords of Python's `evaluate` describe it. Both
/// have the names that `visit` lists.
struct EvalKeys {
  /// How the user has typed a name: as a flag, such as "--step-size", or as it is.
  enum class Spelling : uint8_t { flags, keywords };
  enum class Certify : uint8_t { none, smoothing };
  enum class SplitChoice : uint8_t { automatic, test, train };

  ModelKeys model;
  ModelKeys surrogate;
  bool trust = false;
  std::string data;
  SplitChoice split = SplitChoice::automatic;
  std::optional<int64_t> limit;
  std::string corruptions;
  Labels labels = Labels::automatic;
  Among among = Among::automatic;
  std::vector<std::string> norms;
  std::vector<double> radii;
  std::vector<std::string> attacks;
  std::optional<int64_t> steps;
  std::optional<double> step_size;
  std::optional<int64_t> restarts;
  std::optional<int64_t> draws;
  Certify certify = Certify::none;
  std::optional<double> sigma;
  std::optional<double> alpha;
  bool all_draws = false;
  int64_t seed = 0;
  std::string transfer_from;
  bool transfer_matrix = false;
  Precision precision = Precision::automatic;
  std::string device = "auto";
  bool no_autotune = false;
  std::optional<int64_t> batch_size;
  std::string name;
  std::string output;
  bool resume = false;
  bool overwrite = false;
  bool save_tensors = false;
  bool save_png = false;
  std::optional<double> min_robust;
  std::optional<double> min_clean;
  std::string baseline;
  double max_drop = 0;

  /// The options of the components, from keys such as "attack.eot".
  Options attack_options;
  Options data_options;
  Options model_options;

  Spelling spelling = Spelling::keywords;
  /// The names that have been given.
  std::set<std::string> given;

  /// `named` has values by the names that `visit` lists, and `settings` by a recipe's keys, such as
  /// "threat.eps" or "attack.eot". Refuses what is wrong, given twice, or would be ignored.
  static EvalKeys read(Options named, const Options& settings, Spelling spelling);

  void visit(Fields& field);
  std::string spelled(std::string key) const;
};

}  // namespace temper::engine
