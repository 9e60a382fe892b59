#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/core/AutogradState.h>

namespace temper::nn {

Precision current_precision(at::Device device) {
  if (!at::autocast::is_autocast_enabled(device.type())) return Precision::fp32;
  return at::autocast::get_autocast_dtype(device.type()) == at::kHalf ? Precision::fp16
                                                                      : Precision::bf16;
}

at::ScalarType compute_type(const at::Tensor& images) {
  const bool casts =
      images.scalar_type() == at::kFloat && current_precision(images.device()) != Precision::fp32;
  return casts ? at::autocast::get_autocast_dtype(images.device().type()) : images.scalar_type();
}

Autocast::Autocast(at::Device device, Precision precision)
    : device_(device.type()),
      was_enabled_(at::autocast::is_autocast_enabled(device_)),
      was_caching_(at::autocast::is_autocast_cache_enabled()),
      previous_type_(at::autocast::get_autocast_dtype(device_)) {
  at::autocast::set_autocast_enabled(device_, precision != Precision::fp32);
  at::autocast::set_autocast_dtype(device_,
                                   precision == Precision::fp16 ? at::kHalf : at::kBFloat16);
  at::autocast::set_autocast_cache_enabled(false);
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, previous_type_);
  at::autocast::set_autocast_cache_enabled(was_caching_);
}

BackwardOnThisThread::BackwardOnThisThread()
    : was_multithreaded_(c10::AutogradState::get_tls_state().get_multithreading_enabled()) {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

BackwardOnThisThread::~BackwardOnThisThread() {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(was_multithreaded_);
}

bool LossScaler::unscale(at::TensorList parameters) {
  std::vector<at::Tensor> gradients;
  for (const auto& parameter : parameters) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  if (gradients.empty()) return true;
  const auto options = gradients.front().options().dtype(at::kFloat);
  auto overflow = at::zeros({1}, options);
  at::_amp_foreach_non_finite_check_and_unscale_(gradients, overflow,
                                                 at::full({1}, 1 / scale, options));
  if (overflow.item<bool>()) {
    scale /= 2;
    clean_steps = 0;
    return false;
  }
  constexpr int64_t kStepsBeforeGrowth = 2000;
  if (++clean_steps == kStepsBeforeGrowth) {
    scale *= 2;
    clean_steps = 0;
  }
  return true;
}

}  // namespace temper::nn
