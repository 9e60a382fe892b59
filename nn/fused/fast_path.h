#pragma once

#include <temper/nn/classifier.h>
#include <temper/nn/fused/engine.h>

#include <mutex>

namespace temper::nn::fused {

class Incremental;
struct Trace;

/// The engines that a Classifier has checked and that no thread is using.
struct Engines {
  struct Checked {
    std::shared_ptr<Engine> engine;
    std::string disagreement;  // empty if it gave plain autograd's results
    int64_t uses = 0;
    /// The trace that was checked, and the most samples that the model was seen to treat alike.
    size_t signature = 0;
    int64_t largest_batch = 0;
  };

  std::mutex mutex;
  std::vector<Checked> idle;
  /// The last trace, and all that it depended on if the model has a fixed structure.
  std::shared_ptr<const Trace> trace;
  std::vector<intptr_t> recorded_for;

  /// Lets a training pass have the memory that the attacks have used. Returns whether any is freed.
  bool release_memory();
};

/// A model under a `BnStateGuard`, with its weights as they are now, as one autograd node whose
/// only gradient is to the images. The weights must stand still until that gradient has been taken.
///
/// Each FastPath folds the model anew, since nothing reveals a changed weight, and records it anew
/// unless its structure is fixed. It reuses the buffers of an earlier one with the same structure,
/// and computes in autocast's type. An engine is checked on its first use with each recording, and
/// ever more rarely after it.
class FastPath {
 public:
  /// `given` has the shape, device and type, and the samples for the check.
  FastPath(Classifier whole, const at::Tensor& given, Backend backend = Backend::fastest);
  ~FastPath();
  FastPath(const FastPath&) = delete;
  FastPath& operator=(const FastPath&) = delete;

  /// Why calls go to the plain module instead; empty if they do not.
  const std::string& obstacle() const { return obstacle_; }
  std::string backend_name() const;
  /// The type that it computes in, unless there is an obstacle.
  std::optional<at::ScalarType> type() const {
    return obstacle_.empty() ? std::optional(held_.engine->type()) : std::nullopt;
  }
  /// The operations that run under plain autograd between its layers.
  const std::vector<std::string>& unfused() const { return unfused_; }
  /// The cache of CUDA Graphs; null unless work through this fast path can be captured.
  kernels::CudaGraphCache* replays() const {
    return obstacle_.empty() ? held_.engine->replays() : nullptr;
  }

  /// Of so many samples, how many had best go forward and back before the next ones do.
  int64_t samples_for_one_tape(int64_t samples) const {
    return obstacle_.empty() ? held_.engine->samples_for_one_tape(samples) : samples;
  }

  at::Tensor operator()(const at::Tensor& images) const;
  /// The logits without an autograd graph. They come sooner if each image is close to its sample's
  /// previous image.
  at::Tensor after_small_changes(const at::Tensor& images, const at::Tensor& samples) const;

 private:
  void prepare(const at::Tensor& given, Backend backend);

  Classifier model_;
  Engines::Checked held_;
  std::string obstacle_;
  std::vector<std::string> unfused_;
  mutable std::unique_ptr<Incremental> incremental_;
  mutable int64_t incremental_uses_ = 0;
};

}  // namespace temper::nn::fused
