#include <temper/defenses/mart.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::defenses {
namespace {

struct CrossEntropyFromNearby final : attacks::Objective {
  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override {
    return attacks::CrossEntropy{}(logits, batch, clean_logits);
  }
  bool starts_near_clean() const override { return true; }
  bool replayable() const override { return true; }
};

}  // namespace

at::Tensor Mart::loss(const nn::Classifier& model, const nn::Batch& batch) {
  const auto adversarial = (*attack_)(model, batch, CrossEntropyFromNearby{});
  const auto log_p = model(batch.images).log_softmax(1);
  const auto logits = model(adversarial);
  const auto q = logits.softmax(1);
  const auto label = batch.labels.unsqueeze(1);
  // The constants are the authors', and nothing is detached, as in their code.
  const auto runner_up = std::get<0>(q.scatter(1, label, -1).max(1));
  const auto fit = nn::cross_entropy(logits, batch) - (1.0001 - runner_up + 1e-12).log();
  const auto drift = (log_p.exp() * (log_p - (q + 1e-12).log())).sum(1);
  const auto doubt = 1.0000001 - log_p.gather(1, label).squeeze(1).exp();
  log_term("boosted_cross_entropy", fit);
  log_term("weighted_kl", doubt * drift);
  return (fit + options_.beta * doubt * drift).mean();
}

const bool kMartAdded = defenses().add<Mart>("mart", "MART (Wang et al., 2020)");

}  // namespace temper::defenses
