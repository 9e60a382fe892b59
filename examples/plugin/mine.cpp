// A plugin with a model and a defense, which recipe.toml names.
#include <temper/core/plugin.h>
#include <temper/defenses/defense.h>
#include <temper/nn/losses.h>
#include <temper/nn/models/model.h>

#include <torch/nn/modules/linear.h>

using namespace temper;

struct Perceptron : nn::Model {
  struct Options {
    int64_t hidden = 128;
    void visit(Fields& field) { field("hidden", hidden, "units in the middle").at_least(1); }
  };

  Perceptron(const nn::ModelSpec& spec, const Options& options)
      : Model(spec),
        first(register_module(
            "first", torch::nn::Linear(spec.channels * spec.height * spec.width, options.hidden))),
        last(register_module("last", torch::nn::Linear(options.hidden, spec.classes))) {}

  at::Tensor logits(const at::Tensor& images) override {
    return last(first(images.flatten(1)).relu());
  }

  torch::nn::Linear first, last;
};

/// Adversarial logit pairing (Kannan et al., 2018).
struct LogitPairing : defenses::Defense {
  struct Options {
    double weight = 0.5;
    void visit(Fields& field) { field("weight", weight, "of the pairing term").at_least(0); }
  };

  LogitPairing(defenses::SharedAttack given, const Options& chosen)
      : attack(std::move(given)), options(chosen) {}

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override {
    const auto adversarial = model((*attack)(model, batch));
    const auto gap = (adversarial - model(batch.images)).square().mean(1);
    log_term("pairing", gap);
    return (nn::cross_entropy(adversarial, batch.labels) + options.weight * gap).mean();
  }

  defenses::SharedAttack attack;
  Options options;
};

TEMPER_PLUGIN() {
  nn::models().add<Perceptron>("perceptron", "two linear layers");
  defenses::defenses().add<LogitPairing>("logit-pairing", "adversarial logit pairing");
}
