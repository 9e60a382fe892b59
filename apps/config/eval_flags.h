#pragma once

#include <temper/apps/config/flags.h>
#include <temper/apps/config/samples.h>
#include <temper/apps/reports/gate.h>
#include <temper/apps/runs/evaluation_folder.h>

namespace temper::apps {

/// The flags that describe one model.
struct ModelFlags {
  io::ModelRequest given{{}};
  std::string path = {};
  std::string mean = {};
  std::string std = {};
  std::string resize = {};
  bool unnormalised = false;

  void declare(CLI::App& app, CLI::Option* model, const std::string& prefix);
};

/// eval-robust's command line. Each getter refuses what it cannot read.
struct Arguments {
  ModelFlags model;
  ModelFlags surrogate;
  std::vector<std::string> more_models;
  bool transfer_matrix = false;
  bool trust = false;
  DataRequest data;
  eval::Settings attack{.attack = {}};
  std::string norm;
  std::vector<std::string> radii;
  std::string step_size;
  std::string precision = "auto";
  std::string device = "auto";
  bool autotune = true;
  std::optional<int64_t> batch_size;
  int ranks = 1;
  std::string output;
  Existing existing = Existing::refuse;
  bool json = false;
  Saving saving;
  std::string min_robust;
  std::string min_clean;
  std::string baseline;
  std::string max_drop;
  std::vector<std::string> plugins;
  bool list = false;
  std::vector<std::string> overrides;
  std::vector<std::string> table;
  std::string format = "text";
  std::string plot;

  void declare(CLI::App& app);
  /// Turns each `--set KEY=VALUE` whose key has a flag into that flag, so that the two are one
  /// setting.
  static std::vector<std::string> keys_to_flags(const std::vector<std::string>& words);
  /// What --set gives for "attack", "data" or "model".
  OptionTexts options_of(const std::string& owner) const;
  io::ModelRequest request(const ModelFlags& flags) const;
  /// For a model that was made for this norm and, if that is known, this epsilon.
  eval::Settings settings(const std::string& own_norm, std::optional<double> own_eps = {}) const;
  Gate gate() const;
};

}  // namespace temper::apps
