// A plugin with a model, an attack, a defense and a dataset.
#include <temper/core/plugin.h>
#include <temper/data/source.h>
#include <temper/defenses/defense.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/losses.h>
#include <temper/nn/models/model.h>

#include <ATen/ATen.h>
#include <torch/nn/modules/linear.h>

namespace {

using temper::Fields;
using temper::nn::Batch;
using temper::nn::Classifier;

class Stack : public temper::nn::Model {
 public:
  struct Options {
    int64_t hidden = 8;
    void visit(Fields& field) { field("hidden", hidden, "units").at_least(1).at_most(100); }
  };

  Stack(const temper::nn::ModelSpec& spec, const Options& options)
      : Model(spec),
        first_(register_module(
            "first", torch::nn::Linear(spec.channels * spec.height * spec.width, options.hidden))),
        norm_(register_module("norm", temper::nn::BatchNorm(options.hidden))),
        last_(register_module("last", torch::nn::Linear(options.hidden, spec.classes))) {}

 private:
  at::Tensor logits(const at::Tensor& normalised) override {
    return last_(norm_(first_(normalised.flatten(1))).relu());
  }

  torch::nn::Linear first_;
  temper::nn::BatchNorm norm_;
  torch::nn::Linear last_;
};

/// One step from the clean image.
class Nudge : public temper::attacks::Attack {
 public:
  struct Options {
    double share = 1;
    void visit(Fields& field) { field("share", share, "of the radius").above(0).at_most(1); }
  };

  Nudge(const temper::Threat& threat, const Options& options)
      : Attack(threat, {}, 0), share_(options.share) {}

 private:
  temper::kernels::StepResult search(const temper::attacks::AttackedModel& model,
                                     const Batch& batch,
                                     const temper::attacks::Objective& objective,
                                     temper::kernels::RngKey /*rng*/,
                                     const at::Tensor& /*samples*/) const override {
    const auto here =
        model.loss_and_grad(batch.images, objective, batch, model.logits(batch.images));
    model.advance(1);
    return threat().within(batch).step(batch.images, batch.images, here.gradient,
                                       share_ * threat().eps());
  }

  double share_;
};

/// Weighs each sample by how often it has been seen.
class Counting : public temper::defenses::Defense {
 public:
  enum class Input : uint8_t { adversarial, clean };
  struct Options {
    Input input = Input::adversarial;
    void visit(Fields& field) { field("input", input, {"adversarial", "clean"}, "what to fit"); }
  };

  Counting(temper::defenses::SharedAttack attack, const Options& options)
      : attack_(std::move(attack)), options_(options) {}

  void prepare(const temper::defenses::Setup& setup) override {
    visits_ = keep_state_by_sample("visits", at::zeros({setup.samples}, setup.options));
    steps_ = keep_state("steps", at::zeros({}, setup.options.dtype(at::kLong)));
  }

  at::Tensor loss(const Classifier& model, const Batch& batch) override {
    const auto& samples = batch.key->samples;
    visits_.index_put_({samples}, visits_.index({samples}) + 1);
    steps_ += 1;
    log_term("visits", visits_.index({samples}));
    log_term("epoch", at::full({1}, batch.key->epoch));
    const auto images = options_.input == Input::clean ? batch.images : (*attack_)(model, batch);
    return (temper::nn::cross_entropy(model(images), batch.labels) / visits_.index({samples}))
        .mean();
  }

 private:
  temper::defenses::SharedAttack attack_;
  Options options_;
  at::Tensor visits_;
  at::Tensor steps_;
};

/// Images whose class is their brightness.
class Shades : public temper::data::Source {
 public:
  struct Options {
    int64_t count = 40;
    void visit(Fields& field) { field("count", count, "images in each split").at_least(2); }
  };

  explicit Shades(const Options& options) : count_(options.count) {}

  std::optional<temper::io::Path> locate(const temper::io::Path& path) const override {
    return exists(path / "shades") ? std::optional(path) : std::nullopt;
  }
  std::string layout() const override { return "a file named shades"; }
  std::optional<temper::data::Dataset> read(const temper::io::Path& /*folder*/,
                                            temper::data::Split /*split*/) const override {
    const auto labels = at::arange(count_) % 2;
    const auto texture = at::arange(count_ * 16).view({count_, 1, 4, 4}) % 37;
    return temper::data::Dataset{
        (labels.view({-1, 1, 1, 1}) * 150 + texture).to(at::kByte), labels, {"dark", "light"}};
  }

 private:
  int64_t count_;
};

}  // namespace

TEMPER_PLUGIN() {
  temper::nn::models().add<Stack>("stack_2", "two layers");
  temper::attacks::attacks().add<Nudge>("nudge", "one step");
  temper::defenses::defenses().add<Counting>("counting", "counts visits");
  temper::data::sources().add<Shades>("shades", "dark and light");
}
