#pragma once

#include <temper/cli/arguments.h>
#include <temper/eval/gate.h>
#include <temper/eval/output_folder.h>
#include <temper/eval/samples.h>

namespace temper::eval {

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
  bool trust = false;
  DataRequest data;
  Settings attack{.attack = {}};
  std::string norm;
  std::vector<std::string> radii;
  std::string step_size;
  std::string precision = "fp32";
  std::string device = "auto";
  int64_t batch_size = 250;
  int ranks = 1;
  std::string output;
  cli::Existing existing = cli::Existing::refuse;
  bool json = false;
  Saving saving;
  std::string min_robust;
  std::string min_clean;
  std::string baseline;
  std::string max_drop;
  std::vector<std::string> plugins;
  bool list = false;
  std::vector<std::string> overrides;

  void declare(CLI::App& app);
  /// What --set gives for "attack", "data" or "model".
  OptionTexts options_of(const std::string& owner) const;
  io::ModelRequest request(const ModelFlags& flags) const;
  /// `usual` is the threat that the model was made for, if that is known.
  Settings settings(const std::optional<Threat>& usual) const;
  Gate gate() const;
  cli::DeviceChoice device_choice() const;
};

}  // namespace temper::eval
