#pragma once

#include <temper/defenses/defense.h>

namespace temper::defenses {

struct GaussianNoiseOptions {
  double sigma = 0.25;

  void visit(Fields& field) {
    field("sigma", sigma, "standard deviation of the noise, for pixels in [0, 1]")
        .above(0)
        .at_most(10);
  }
};

/// Training for randomised smoothing (Cohen et al., 2019; arXiv:1902.02918): fit the labels under
/// Gaussian noise that is not clipped.
class GaussianNoise : public Defense {
 public:
  using Options = GaussianNoiseOptions;

  explicit GaussianNoise(const SharedAttack& /*attack*/, const Options& options = {})
      : sigma_(checked(options).sigma) {}

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override;
  bool takes_soft_labels() const override { return true; }
  bool uses_attack() const override { return false; }
  /// Validation attacks the base model, whose robustness is not the aim.
  bool seeks_robustness() const override { return false; }
  bool capturable() const override { return typeid(*this) == typeid(GaussianNoise); }

 protected:
  /// The batch with a key, which it gets if it has none.
  nn::Batch keyed(nn::Batch batch);
  /// The logits of a keyed batch's noisy copies, as copies × samples × classes.
  at::Tensor noisy_logits(const nn::Classifier& model, const nn::Batch& batch,
                          int64_t copies) const;
  /// Each sample's mean cross-entropy over those logits.
  static at::Tensor mean_cross_entropy(const at::Tensor& logits, const nn::Batch& batch);

 private:
  double sigma_;
  int64_t unkeyed_calls_ = 0;
};

}  // namespace temper::defenses
