#pragma once

#include <temper/core/options.h>
#include <temper/dist/group.h>

#include <torch/nn/modules/batchnorm.h>

namespace temper::nn {

/// BatchNorm over the channels of an input of two or more dimensions. It can be frozen and
/// synchronised, and any mix of eval- and train-mode forwards may precede a backward.
class BatchNormImpl : public torch::nn::BatchNorm2dImpl, public dist::Synchronisable {
 public:
  using BatchNorm2dImpl::BatchNorm2dImpl;

  at::Tensor forward(const at::Tensor& input);

  /// A frozen layer stays in eval mode, whatever `train()` is called on it or on its parents.
  /// A frozen layer's weight and bias still learn. Thawing returns it to the mode last asked for.
  void freeze(bool frozen = true);
  void train(bool on = true) override;

  void synchronise(std::shared_ptr<dist::Group> group) override { group_ = std::move(group); }
  bool synchronised() const override { return group_ != nullptr; }

  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = std::nullopt) const override;

 private:
  std::shared_ptr<dist::Group> group_;
  bool frozen_ = false;
  bool asked_to_train_ = true;
};
TORCH_MODULE(BatchNorm);

/// Freezes or thaws every BatchNorm in `model`. Layers that are not Temper's own are only switched
/// to eval mode and back, so a later `train()` thaws those.
void freeze_batch_norm(torch::nn::Module& model, bool frozen = true);

/// The epochs in which BatchNorm is frozen.
struct FreezeSchedule {
  std::vector<EpochRange> epochs = {};

  /// Freezes or thaws `model` for `epoch`, and returns whether it is frozen.
  bool apply(torch::nn::Module& model, int64_t epoch) const;
};

}  // namespace temper::nn
