#include <temper/attacks/victim.h>
#include <temper/core/error.h>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

namespace temper::attacks {

Victim::GeneratorGuard::GeneratorGuard(at::Device device)
    : generator_(at::globalContext().defaultGenerator(device)) {
  const std::scoped_lock lock(generator_.mutex());
  state_ = generator_.get_state();
}

Victim::GeneratorGuard::~GeneratorGuard() {
  const std::scoped_lock lock(generator_.mutex());
  if (!generator_.get_state().equal(state_)) generator_.set_state(state_);
}

Victim::Victim(const nn::Classifier& model, const at::Tensor& images, const Access& access)
    : model_(model),
      access_(access),
      uncached_(images.device(), nn::current_precision(images.device())),
      state_(model, access.batch_norm) {
  if (!images.is_cpu()) device_generator_.emplace(images.device());
  if (access.fast_path && access.batch_norm == nn::Statistics::eval) fast_.emplace(model, images);
}

at::Tensor Victim::forward(const at::Tensor& points) const {
  return fast_ ? (*fast_)(points) : model_(points);
}

at::Tensor Victim::logits(const at::Tensor& points) const { return forward(points.detach()); }

Victim::Probe Victim::probe(const at::Tensor& points, const Objective& objective,
                            const nn::Batch& batch, const at::Tensor& clean_logits) const {
  const at::AutoGradMode with_grad(true);
  const auto input = points.detach().requires_grad_();
  const auto output = forward(input);

  const auto scores = output.detach().requires_grad_();
  auto pull = torch::autograd::grad({objective(scores, batch, clean_logits).sum()}, {scores})[0];
  if (nn::compute_type(points) == at::kHalf) {
    // A confident sample's gradient would flush to zero. Steps use only its direction.
    const auto largest =
        access_.batch_norm == nn::Statistics::eval ? pull.abs().amax(1, true) : pull.abs().max();
    pull = 64 * (pull / largest.clamp_min(1e-37));
  }
  const auto gradient =
      output.requires_grad()
          ? torch::autograd::grad({output}, {input}, {pull}, false, false, /*allow_unused=*/true)[0]
          : at::Tensor();
  if (!gradient.defined()) {
    refuse(
        "the model gives no gradient to its input: it detaches it, runs with grad off, or "
        "computes outside libtorch");
  }
  return {output.detach(), gradient};
}

}  // namespace temper::attacks
