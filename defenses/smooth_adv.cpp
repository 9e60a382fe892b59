#include <temper/attacks/smoothing.h>
#include <temper/defenses/gaussian_noise.h>

#include <ATen/ATen.h>

namespace temper::defenses {
namespace {

/// SmoothAdv (Salman et al., 2019; arXiv:1906.04584): attack the smoothed classifier, and fit the
/// labels on the result under the same noise.
class SmoothAdv final : public GaussianNoise {
 public:
  struct Options : GaussianNoiseOptions {
    int64_t copies = 1;
    int64_t steps = 10;

    void visit(Fields& field) {
      GaussianNoiseOptions::visit(field);
      field("copies", copies, "noisy copies of each image").at_least(1).at_most(1e4);
      field("steps", steps, "steps of the attack, each of 2 eps / steps").at_least(1).at_most(1e6);
    }
  };

  SmoothAdv(const SharedAttack& attack, const Options& options)
      : GaussianNoise(attack, options),
        attack_(attack->threat(), options.sigma,
                {.steps = options.steps, .copies = options.copies, .redraws = false}) {}

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override {
    auto attacked = keyed(batch);
    attacked.images = attack_(model, attacked);
    const auto logits = noisy_logits(model, attacked, attack_.options().copies);
    return mean_cross_entropy(logits, batch).mean();
  }
  bool capturable() const override { return attack_.capturable(); }

 private:
  attacks::SmoothedPgd attack_;
};

const bool kSmoothAdvAdded = defenses().add<SmoothAdv>(
    "smooth-adv", "adversarial training of the smoothed classifier (Salman et al., 2019)");

}  // namespace
}  // namespace temper::defenses
