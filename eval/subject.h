#pragma once

#include <temper/attacks/threat.h>
#include <temper/eval/plan.h>
#include <temper/io/open_model.h>

namespace temper::eval {

/// What a run folder's recipe says of the run.
struct RunRecipe {
  std::string data_name;
  io::Path data_path;
  Threat threat;
  nn::Normalisation normalisation;
  /// Every key of its [data] table, the dataset's own options among them.
  OptionTexts data_keys = {};
  std::vector<std::string> plugins = {};
  std::string arch = {};

  /// Loads the run's plugins if its model or, `with_data`, its dataset comes from one of them.
  /// They are programs, so that takes `trust`.
  void load_plugins(bool with_data, bool trust) const;

  /// Nothing unless `model` is a run folder or its best or last weights.
  static std::optional<RunRecipe> of(const io::Path& model);
};

/// A model that is ready to be judged.
struct Subject : io::OpenedModel {
  /// For the report: path, architecture, normalisation and hash.
  Json description;

  /// As `io::open_model`, and a run folder stands for its best weights.
  static Subject load(io::ModelRequest request, const at::Tensor& images);
  static Subject described(const io::OpenedModel& opened, const io::ModelRequest& request);
};

}  // namespace temper::eval
