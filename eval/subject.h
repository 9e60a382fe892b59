#pragma once

#include <temper/attacks/threat.h>
#include <temper/eval/plan.h>
#include <temper/io/file.h>
#include <temper/nn/models/model.h>

namespace temper::eval {

/// What a run folder's recipe says of the run.
struct RunRecipe {
  std::string data_name;
  io::Path data_path;
  Threat threat;
  nn::Normalisation normalisation;

  /// Nothing unless `model` is a run folder or a file in one.
  static std::optional<RunRecipe> of(const io::Path& model);
};

/// A model as the user names it.
struct ModelRequest {
  io::Path path;
  /// What this model's flags begin with, for messages.
  std::string flags = "--";
  std::string arch = {};
  std::optional<nn::Normalisation> normalisation = {};
};

/// A model that is ready to be judged.
struct Subject {
  nn::Classifier classifier;
  int64_t classes;
  int64_t channels;
  /// Empty if the file has none.
  std::vector<std::string> class_names;
  /// For the report: path, architecture, normalisation and hash.
  Json description;

  /// `sample` has the shape of the data's images, and the device and type that the model is to
  /// take.
  static Subject load(const ModelRequest& request, const at::Tensor& sample);
};

}  // namespace temper::eval
