#pragma once

#include <temper/dist/group.h>
#include <temper/nn/interceptor.h>
#include <temper/nn/models/model.h>
#include <temper/nn/network.h>

namespace temper::nn {

/// Gives any `Network` what training needs: a normalisation, a spec, and a BatchNorm that can be
/// synchronised wherever it calls `at::batch_norm`. Derive from it to register such a network as an
/// architecture.
class NetworkModel : public Model, public dist::Synchronisable {
 public:
  /// A factory is called again for each twin, and has to give new tensors each time.
  using Factory = std::function<std::shared_ptr<Network>()>;

  /// Unless it `follows_mode`, the network stays in eval mode.
  NetworkModel(ModelSpec spec, Factory factory, bool follows_mode = true);

  void train(bool on = true) override;
  Submodules submodules() override;
  std::map<std::string, at::Tensor> state() const override;
  std::shared_ptr<Network> twin() const override {
    return std::make_shared<NetworkModel>(spec(), factory_, follows_mode_);
  }
  std::map<std::string, std::string> saved_keys() const override { return network_->saved_keys(); }
  void settle_state() override { network_->settle_state(); }
  void set_batch_norm_momentum(double momentum) override { momentum_ = momentum; }

  void synchronise(std::shared_ptr<dist::Group> group) override { group_ = std::move(group); }
  bool synchronised() const override { return group_ != nullptr; }

  const std::shared_ptr<Network>& network() const { return network_; }
  /// While the result lives, BatchNorm gets this model's momentum and synchronisation. `padded`
  /// says that the samples only stand in for an empty batch.
  Interceptor watch_batch_norm(bool padded) const;

 private:
  at::Tensor logits(const at::Tensor& normalised) override;
  /// The network's own, whose modes cannot be set unless it `follows_mode`.
  Submodules layers() const;

  void run_batch_norm(const c10::OperatorHandle& op, Interceptor::Stack& stack, bool padded) const;

  Factory factory_;
  bool follows_mode_;
  std::shared_ptr<Network> network_;
  std::shared_ptr<dist::Group> group_;
  std::optional<double> momentum_;
  std::function<void(bool)> set_training_;
};

}  // namespace temper::nn
