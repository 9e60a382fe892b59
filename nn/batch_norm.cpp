#include <temper/core/error.h>
#include <temper/core/submodules.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/guard.h>
#include <temper/nn/sync_batch_norm.h>

#include <ATen/ATen.h>

#include <algorithm>

namespace temper::nn {

at::Tensor BatchNormImpl::forward(const at::Tensor& input) {
  const bool tracks = options.track_running_stats();
  if (!is_training() && tracks) {
    // A train-mode forward before the backward would overwrite what this one saves.
    const bool copy = at::GradMode::is_enabled() && !BnStateGuard::active();
    return at::batch_norm(input, weight, bias, copy ? running_mean.clone() : running_mean,
                          copy ? running_var.clone() : running_var, false, 0, options.eps(), true);
  }

  double momentum = 0;
  if (tracks) {
    num_batches_tracked += 1;
    const auto fixed = options.momentum();
    momentum = fixed ? *fixed : 1 / num_batches_tracked.item<double>();
  }
  if (group_ && group_->size() > 1 && is_training() && !BnStateGuard::active()) {
    return sync_batch_norm(input, weight, bias,
                           {group_, running_mean, running_var, momentum, options.eps()});
  }
  if (input.numel() == input.size(1)) {
    refuse("BatchNorm got one value for each channel, which has no variance; use a larger batch");
  }
  return at::batch_norm(input, weight, bias, running_mean, running_var, true, momentum,
                        options.eps(), true);
}

void BatchNormImpl::freeze(bool frozen) {
  frozen_ = frozen;
  train(asked_to_train_);
}

void BatchNormImpl::train(bool on) {
  asked_to_train_ = on;
  BatchNorm2dImpl::train(on && !frozen_);
}

// The inherited cloning would slice this class down to libtorch's.
std::shared_ptr<torch::nn::Module> BatchNormImpl::clone(
    const std::optional<at::Device>& device) const {
  auto copy = std::make_shared<BatchNormImpl>(*this);
  static_cast<BatchNorm2dImpl&>(*copy) = *BatchNorm2dImpl::clone(device)->as<BatchNorm2dImpl>();
  return copy;
}

void freeze_batch_norm(torch::nn::Module& model, bool frozen) {
  model.apply([&](torch::nn::Module& layer) {
    if (auto* own = layer.as<BatchNormImpl>()) {
      own->freeze(frozen);
    } else if (is_batch_norm(layer)) {
      layer.train(model.is_training() && !frozen);
    }
  });
}

bool FreezeSchedule::apply(torch::nn::Module& model, int64_t epoch) const {
  const bool frozen = std::ranges::any_of(
      epochs, [epoch](const EpochRange& range) { return range[0] <= epoch && epoch <= range[1]; });
  freeze_batch_norm(model, frozen);
  return frozen;
}

}  // namespace temper::nn
