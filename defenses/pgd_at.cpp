#include <temper/defenses/pgd_at.h>
#include <temper/nn/losses.h>

namespace temper::defenses {

at::Tensor PgdAt::loss(const nn::Classifier& model, const nn::Batch& batch) {
  const auto adversarial = (*attack_)(model, batch);
  return nn::cross_entropy(model(adversarial), batch).mean();
}

const bool kPgdAtAdded =
    defenses().add<PgdAt>("pgd-at", "adversarial training (Madry et al., 2018)");

}  // namespace temper::defenses
