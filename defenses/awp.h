#pragma once

#include <temper/defenses/defense.h>

namespace temper::defenses {

struct AwpOptions {
  double gamma = 0;
  int64_t from_epoch = 1;

  void visit(Fields& field) {
    field("gamma", gamma, "AWP's weight shift, as a share of each weight tensor's norm")
        .at_least(0)
        .at_most(1);
    field("from_epoch", from_epoch, "the first epoch in which AWP perturbs the weights")
        .at_least(1);
  }
};

/// Adversarial weight perturbation (Wu et al., 2020; arXiv:2004.05884) around any other defense:
/// shift the weights up the gradient of its loss, take its step there on the same adversarial
/// examples, and shift them back.
class Awp final : public Defense {
 public:
  using Options = AwpOptions;

  Awp(std::shared_ptr<Defense> inner, const Options& options)
      : inner_(std::move(inner)), options_(checked(options)) {}

  void take_step(const OptimizerStep& step) override;
  int64_t backward_passes(int64_t epoch) const override {
    return inner_->backward_passes(epoch) + (epoch >= options_.from_epoch ? 1 : 0);
  }

  void prepare(const Setup& setup) override { inner_->prepare(setup); }
  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override {
    return inner_->loss(model, batch);
  }
  void begin_step(int64_t steps_taken) override { inner_->begin_step(steps_taken); }
  void settle_state() override { inner_->settle_state(); }
  std::map<std::string, at::Tensor> parameters() const override { return inner_->parameters(); }
  std::string save() const override { return inner_->save(); }
  void load(const std::string& saved) override { inner_->load(saved); }
  bool seeks_robustness() const override { return inner_->seeks_robustness(); }
  bool takes_soft_labels() const override { return inner_->takes_soft_labels(); }
  bool uses_attack() const override { return inner_->uses_attack(); }
  int64_t replays() const override { return inner_->replays(); }
  bool capturable() const override { return inner_->capturable(); }
  const std::map<std::string, Kept>& kept_state() const override { return inner_->kept_state(); }
  std::map<std::string, at::Tensor> take_terms() override { return inner_->take_terms(); }

 private:
  std::shared_ptr<Defense> inner_;
  Options options_;
};

/// The shift alone, for a loop of your own. While this lives, each matrix and kernel among the
/// parameters is moved up its gradient by `gamma` times its own length.
class WeightShift {
 public:
  /// The gradients may have any scale, and on several ranks must be averaged already.
  WeightShift(const std::vector<at::Tensor>& parameters, double gamma);
  ~WeightShift();
  WeightShift(const WeightShift&) = delete;
  WeightShift& operator=(const WeightShift&) = delete;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> shifted_;
};

}  // namespace temper::defenses
