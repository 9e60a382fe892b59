#include <temper/defenses/standard.h>
#include <temper/nn/losses.h>

namespace temper::defenses {

at::Tensor Standard::loss(const nn::Classifier& model, const nn::Batch& batch) {
  return nn::cross_entropy(model(batch.images), batch).mean();
}

const bool kStandardAdded = defenses().add<Standard>("standard", "training without an attack");

}  // namespace temper::defenses
