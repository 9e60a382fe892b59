#include <temper/attacks/victim.h>
#include <temper/core/error.h>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

namespace temper::attacks {

void visit_access(Fields& field, bool& fast_path, int64_t* eot) {
  field("fast_path", fast_path, "fuse the model where that is possible");
  if (eot) field("eot", *eot, "passes to average a gradient over").at_least(1).at_most(1e4);
}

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

at::Tensor Victim::plain_logits(const at::Tensor& points) const {
  const nn::FullPrecision exact(points.device());
  // The plain module needs far more memory for a sample, and libtorch keeps a plan for every size.
  constexpr int64_t kMostAtOnce = 16;
  std::vector<at::Tensor> logits;
  for (const auto& few : points.detach().split(kMostAtOnce)) logits.push_back(model_(few));
  return at::cat(logits);
}

Victim::Probe Victim::probe_once(const at::Tensor& points, const Objective& objective,
                                 const nn::Batch& batch, const at::Tensor& clean_logits) const {
  const at::AutoGradMode with_grad(true);
  // A GPU's backward pass would otherwise wait for another thread, without this one's settings.
  auto& autograd = c10::AutogradState::get_tls_state();
  const auto restore =
      c10::make_scope_exit([&autograd, was = autograd.get_multithreading_enabled()] {
        autograd.set_multithreading_enabled(was);
      });
  autograd.set_multithreading_enabled(false);

  const auto input = points.detach().requires_grad_();
  const auto output = forward(input);
  const auto scores = output.detach().requires_grad_();
  const auto values = objective(scores, batch, clean_logits);
  auto pull = torch::autograd::grad({values.sum()}, {scores})[0];
  at::Tensor shrunk_by;
  if (nn::compute_type(points) == at::kHalf) {  // a confident sample's gradient would flush to zero
    const auto largest =
        access_.batch_norm == nn::Statistics::eval ? pull.abs().amax(1, true) : pull.abs().max();
    shrunk_by = largest.clamp_min(1e-35) / 64;
    pull = pull / shrunk_by;
  }
  auto gradient = output.requires_grad() ? torch::autograd::grad({output}, {input}, {pull}, false,
                                                                 false, /*allow_unused=*/true)[0]
                                         : at::Tensor();
  if (!gradient.defined()) {
    throw NoGradient(
        "the model gives no gradient to its input: it detaches it, runs with grad off, or "
        "computes outside libtorch");
  }
  if (shrunk_by.defined()) gradient = (gradient.flatten(1) * shrunk_by).view(points.sizes());
  return {{points, values.detach(), gradient}, output.detach()};
}

Victim::Probe Victim::probe(const at::Tensor& points, const Objective& objective,
                            const nn::Batch& batch, const at::Tensor& clean_logits) const {
  auto last = probe_once(points, objective, batch, clean_logits);
  if (access_.eot == 1) return last;
  auto sum = last.gradient;
  for (int64_t pass = 1; pass < access_.eot; ++pass) {
    last = probe_once(points, objective, batch, clean_logits);
    sum = sum + last.gradient;
  }
  last.gradient = sum / access_.eot;
  return last;
}

kernels::Tensors Victim::replayed(const std::string& name, const kernels::Tensors& inputs,
                                  const kernels::Operation& work) const {
  auto* replays = fast_ ? fast_->replays() : nullptr;
  return replays ? replays->run(c10::str(name, " ", access_.eot), inputs, work) : work(inputs);
}

}  // namespace temper::attacks
