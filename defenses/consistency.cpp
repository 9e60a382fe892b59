#include <temper/defenses/gaussian_noise.h>

#include <ATen/ATen.h>

namespace temper::defenses {
namespace {

/// Consistency regularisation (Jeong and Shin, 2020; arXiv:2006.04062): keep the predictions for
/// an image's noisy copies near their mean, and that mean sharp.
class Consistency final : public GaussianNoise {
 public:
  struct Options : GaussianNoiseOptions {
    int64_t copies = 2;
    double lambda = 10;
    double eta = 0.5;

    void visit(Fields& field) {
      GaussianNoiseOptions::visit(field);
      field("copies", copies, "noisy copies of each image").at_least(2).at_most(1e4);
      field("lambda", lambda, "weight of the KL term").at_least(0).at_most(1e6);
      field("eta", eta, "weight of the mean prediction's entropy").at_least(0).at_most(1e6);
    }
  };

  Consistency(const SharedAttack& attack, const Options& options)
      : GaussianNoise(attack, options), options_(checked(options)) {}

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override {
    const auto logits = noisy_logits(model, keyed(batch), options_.copies);
    const auto log_p = logits.log_softmax(2);
    const auto log_mean = log_p.logsumexp(0) - std::log(static_cast<double>(options_.copies));
    const auto fit = mean_cross_entropy(logits, batch);
    const auto drift = (log_mean.exp() * (log_mean - log_p.mean(0))).sum(1);
    const auto entropy = -(log_mean.exp() * log_mean).sum(1);
    log_term("cross_entropy", fit);
    log_term("kl", drift);
    log_term("entropy", entropy);
    return (fit + options_.lambda * drift + options_.eta * entropy).mean();
  }
  bool capturable() const override { return true; }

 private:
  Options options_;
};

const bool kConsistencyAdded = defenses().add<Consistency>(
    "consistency", "consistent predictions under noise, for smoothing (Jeong and Shin, 2020)");

}  // namespace
}  // namespace temper::defenses
