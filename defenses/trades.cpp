#include <temper/defenses/trades.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::defenses {

at::Tensor Trades::loss(const nn::Classifier& model, const nn::Batch& batch) {
  const auto adversarial = (*attack_)(model, batch, attacks::KlFromClean{});
  const auto clean_logits = model(batch.images);
  // Both arguments carry gradient, as in the authors' implementation.
  const auto drift = nn::kl_divergence(clean_logits, model(adversarial));
  const auto fit = nn::cross_entropy(clean_logits, batch);
  log_term("cross_entropy", fit);
  log_term("kl", drift);
  return (fit + options_.beta * drift).mean();
}

const bool kTradesAdded = defenses().add<Trades>("trades", "TRADES (Zhang et al., 2019)");

}  // namespace temper::defenses
