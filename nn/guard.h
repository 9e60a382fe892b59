#pragma once

#include <temper/nn/classifier.h>

#include <vector>

namespace temper::nn {

/// Which statistics BatchNorm uses under the guard: the running ones, or the batch's on this rank.
enum class Statistics : uint8_t { eval, batch };

/// Puts a model in eval mode, and on exit restores its buffers and each submodule's mode.
/// Graphs built before it stay valid, and synchronised layers under it issue no collective.
/// Threads can share a model that is in eval mode already.
class BnStateGuard {
 public:
  explicit BnStateGuard(const Classifier& model, Statistics statistics = Statistics::eval);
  ~BnStateGuard();
  BnStateGuard(const BnStateGuard&) = delete;
  BnStateGuard& operator=(const BnStateGuard&) = delete;

  /// Whether this thread is under a guard.
  static bool active();
  /// Whether the newest one on this thread has `Statistics::batch`.
  static bool uses_batch_statistics();

 private:
  Classifier model_;
  Submodules layers_;
  std::vector<bool> modes_;
  std::vector<at::Tensor> buffers_;
  std::vector<at::Tensor> copies_;
  bool may_be_shared_ = true;
  std::optional<Statistics> outer_;
};

}  // namespace temper::nn
