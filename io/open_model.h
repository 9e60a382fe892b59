#pragma once

#include <temper/io/file.h>
#include <temper/io/normalisation.h>
#include <temper/io/zoo/zoo.h>
#include <temper/nn/classifier.h>

namespace temper::io {

/// A model's file, and what the file may not say.
struct ModelRequest {
  Path path;
  /// Inferred if empty.
  std::string arch = {};
  /// Needed unless the file or the zoo gives it, and refused if they give another.
  std::optional<nn::Normalisation> normalisation = {};
  /// A name in RobustBench, and "linf" or "l2" where the name stands for several models.
  std::string zoo = {};
  std::string norm = {};
  /// One of several sets of weights in a checkpoint.
  std::string pick = {};
  /// TorchScript is a program, and loads only with this.
  bool trust = false;
  /// The height and width that the model scales its input to, bilinearly.
  std::optional<std::array<int64_t, 2>> resize = {};
  /// Makes a `torch.export` or TorchScript file a model to train: of a built-in architecture if one
  /// computes the same, and otherwise with its own graph.
  bool built_in = false;
  /// What stands before an option's name in messages.
  std::string options = "--";
  /// The architecture's own options, which Temper's weights bring along.
  Options arch_options = {};
  /// For the weights of a model that was given to `train`, a network of the same kind to hold them.
  std::shared_ptr<const nn::Network> network = {};
};

struct OpenedModel {
  /// The classifier is in eval mode, and takes images in [0, 1].
  nn::Classifier classifier;
  /// The model is null for a file that brings its own graph.
  std::shared_ptr<nn::Model> model;
  /// For a file that brings its own graph, `arch` is the kind of file. `classes` is 0 where only a
  /// pass can tell the sizes.
  nn::ModelSpec spec;
  std::vector<std::string> class_names = {};
  std::optional<ZooEntry> published = {};
  std::string sha256 = {};
  /// The options of image files that it is to be evaluated with, if it comes with any.
  Options preprocessing = {};
  /// How it was opened, for reports.
  std::string path = {};
  std::string pick = {};
  std::optional<std::array<int64_t, 2>> resize = {};
  std::vector<std::string> warnings = {};
  /// The norm and the epsilon that it was trained for, where they are known.
  std::string norm = {};
  std::optional<double> eps = {};
  /// What tables call it, if not by its path.
  std::string name = {};
  /// Whether its file does not show its activation, and no images have been at hand to check that.
  bool has_unchecked_activation = false;
  /// What its file says of its logits on made-up images; usually empty.
  std::vector<double> stated_logits = {};
};

/// Networks that Python's packages define. Temper's own package fills these in.
struct PythonNetworks {
  /// Builds the network for these weights, and gives the index of the entry that they fit.
  std::function<std::pair<nn::Classifier, size_t>(const std::vector<ZooEntry>& entries,
                                                  const std::map<std::string, at::Tensor>& weights,
                                                  const at::Tensor& images)>
      from_zoo;
  /// Opens the model called "OWNER/NAME" on the Hugging Face hub.
  std::function<OpenedModel(const std::string& name, const at::Tensor& images)> from_hub;
};

PythonNetworks& python_networks();

/// Whether `path` is "hf:OWNER/NAME", which names a model of timm or transformers on the Hugging
/// Face hub.
inline bool is_on_hub(const Path& path) { return path.native().starts_with("hf:"); }

/// Opens Temper's own weights, safetensors, a `torch.save` or `torch.export` file, or TorchScript.
/// `images` is a batch of the data, on the device and in the type that the model is to take.
OpenedModel open_model(const ModelRequest& request, const at::Tensor& images);

}  // namespace temper::io
