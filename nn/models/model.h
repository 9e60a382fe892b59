#pragma once

#include <temper/core/registry.h>
#include <temper/nn/network.h>
#include <temper/nn/normaliser.h>

#include <torch/nn/module.h>

namespace temper::nn {

/// All that is needed to build a model again.
struct ModelSpec {
  /// A family and its numbers, as in "wrn-34-10".
  std::string arch = {};
  int64_t classes = 10;
  int64_t channels = 3;
  int64_t height = 32;
  int64_t width = 32;
  Normalisation normalisation = {};
  /// The family's own options. A built model's has them all.
  Options options = {};
  /// The bytes of a file that brings its own model, and where that model is to compute.
  at::Tensor program = {};
  at::TensorOptions placement = at::kFloat;
  /// A network that a program has given. Its twins take the place of the architecture.
  std::shared_ptr<const Network> network = {};

  std::string family() const;
  std::vector<int64_t> numbers() const;
};

/// A classifier of images in [0, 1], which normalises them itself.
class Model : public torch::nn::Module, public Network {
 public:
  explicit Model(ModelSpec spec);

  at::Tensor forward(const at::Tensor& images) override;
  Submodules submodules() override { return submodules_of(*this); }
  /// Builds its registered architecture again, unless it is overridden.
  std::shared_ptr<Network> twin() const override;

  const ModelSpec& spec() const { return spec_; }

  /// Parameters and buffers under their keys, as PyTorch's state_dict has them, and the program if
  /// there is one.
  virtual std::map<std::string, at::Tensor> state() const;

  /// Sets the momentum of every BatchNorm's running statistics.
  virtual void set_batch_norm_momentum(double momentum);

 protected:
  virtual at::Tensor logits(const at::Tensor& normalised) = 0;

 private:
  ModelSpec spec_;
  std::shared_ptr<Normaliser> normaliser_;
};

inline std::shared_ptr<Model> twin_of(const Model& model) {
  return std::dynamic_pointer_cast<Model>(model.twin());
}

/// Families by name.
Registry<Model, ModelSpec>& models();

/// "resnet18" and "WRN_34_10", as other tools spell them, in Temper's spelling.
std::string tidy_arch(const std::string& arch);

/// The name under which the registry has this architecture, if it has.
std::string registered_name(const std::string& arch);

/// Draws the initial weights from libtorch's global generator.
std::shared_ptr<Model> make_model(const ModelSpec& spec);

}  // namespace temper::nn
