#pragma once

#include <temper/kernels/exact_floats.h>

#include <ATen/core/Tensor.h>

namespace temper::nn {

enum class Precision : uint8_t { fp32, bf16, fp16 };

inline const char* name_of(Precision precision) {
  return std::array{"fp32", "bf16", "fp16"}.at(static_cast<size_t>(precision));
}

/// The precision that autocast gives on this thread for `device`.
Precision current_precision(at::Device device);

/// The type that convolutions of `images` run in on this thread.
at::ScalarType compute_type(const at::Tensor& images);

/// Sets autocast for this thread while it lives; fp32 turns it off. Weights stay float32.
/// The cast cache is off: it would serve stale weights after a step, and weights cut from the
/// graph after a forward without grad.
class Autocast {
 public:
  Autocast(at::Device device, Precision precision);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  at::DeviceType device_;
  bool was_enabled_;
  bool was_caching_;
  at::ScalarType previous_type_;
};

/// Neither autocast nor TF32 while it lives.
class FullPrecision {
 public:
  explicit FullPrecision(at::Device device) : uncast_(device, Precision::fp32) {}

 private:
  Autocast uncast_;
  kernels::ExactFloats without_tf32_;
};

/// While it lives, backward passes run on this thread. A GPU's would otherwise wait for another
/// thread, which lacks this one's settings.
class BackwardOnThisThread {
 public:
  BackwardOnThisThread();
  ~BackwardOnThisThread();
  BackwardOnThisThread(const BackwardOnThisThread&) = delete;
  BackwardOnThisThread& operator=(const BackwardOnThisThread&) = delete;

 private:
  bool was_multithreaded_;
};

/// Dynamic loss scaling, which keeps small fp16 gradients from flushing to zero.
struct LossScaler {
  double scale = 65536;
  int64_t clean_steps = 0;

  /// Divides the gradients of a scaled loss by `scale`, and adapts it. Returns false after an
  /// overflow, when the step must be skipped. Call it after gradients are reduced: then one rank's
  /// overflow has reached all of them.
  bool unscale(at::TensorList parameters);
};

}  // namespace temper::nn
