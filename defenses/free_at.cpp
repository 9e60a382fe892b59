#include <temper/defenses/free_at.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::defenses {
namespace {

at::Tensor ascended(const at::Tensor& offset, const at::Tensor& gradient, Norm norm,
                    const at::Tensor& radius) {
  if (norm == Norm::linf) return (offset + radius * gradient.sign()).clamp(-radius, radius);
  const auto length = [](const at::Tensor& rows) {
    return by_sample(rows.flatten(1).norm(2, {1}), rows).clamp_min(1e-30);
  };
  const auto moved = offset + radius * gradient / length(gradient);
  return moved * (radius / length(moved)).clamp_max(1);
}

}  // namespace

void FreeAt::prepare(const Setup& setup) {
  carried_ = keep_state("perturbation", at::zeros(setup.batch_sizes, setup.options));
}

at::Tensor FreeAt::loss(const nn::Classifier& model, const nn::Batch& batch) {
  if (!carried_.defined()) refuse("Free-AT carries a perturbation; call prepare() before loss()");
  const auto rows = carried_.narrow(0, batch.position, batch.size());
  const auto radius = by_sample(threat_.within(batch).radii(rows).to(rows.dtype()), rows);
  const auto offset = rows.clone().requires_grad_();
  offset.register_hook([rows, radius, norm = threat_.norm()](const at::Tensor& gradient) {
    rows.copy_(ascended(rows, gradient.nan_to_num(0, 0, 0), norm, radius));
  });
  return nn::cross_entropy(model((batch.images + offset).clamp(0, 1)), batch).mean();
}

const bool kFreeAtAdded =
    defenses().add<FreeAt>("free-at", "free adversarial training (Shafahi et al., 2019)");

}  // namespace temper::defenses
