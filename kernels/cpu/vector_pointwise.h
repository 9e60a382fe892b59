#pragma once

#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/cpu/pointwise.h>
#include <temper/kernels/layers.h>
#include <temper/kernels/workspace.h>

#include <ATen/ATen.h>

#include <numeric>

namespace temper::kernels::cpu {

class VectorPointwise final : public Pointwise {
 public:
  VectorPointwise(int64_t channels, Activation activation, Workspace& workspace, Workspace& slopes)
      : activation_(activation),
        workspace_(workspace),
        slopes_(slopes),
        scale_(at::ones({kWidestVector / std::gcd(channels, kWidestVector), channels}, at::kFloat)),
        shift_(at::zeros_like(scale_)) {}

  void load(const at::Tensor& scale, const at::Tensor& shift) override {
    scale.defined() ? scale_.copy_(scale) : scale_.fill_(1);
    shift.defined() ? shift_.copy_(shift) : shift_.zero_();
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& residual,
                     at::Tensor* slope) override {
    return sweep(pointwise_forward, input, residual, allocate(slope, input.numel()));
  }

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& slope,
                      const at::Tensor& addend) override {
    return sweep(pointwise_backward, gradient, addend, slope);
  }

  /// Gives `slope` its memory, unless it is null or not needed, and returns it.
  at::Tensor allocate(at::Tensor* slope, int64_t elements) const {
    if (!slope || activation_ == Activation::none) return {};
    return *slope = activation_ == Activation::relu
                        ? slopes_.take({mask_bytes(elements)}, at::kByte)
                        : slopes_.take({elements}, at::kFloat);
  }

  /// This layer over all of `out`, but for its input.
  PointwiseSpan span(const at::Tensor& out, const at::Tensor& added,
                     const at::Tensor& slope) const {
    void* saved = slope.defined() ? slope.data_ptr() : nullptr;
    return {.out = out.mutable_data_ptr<float>(),
            .in = nullptr,
            .added = added.defined() ? added.const_data_ptr<float>() : nullptr,
            .scale = scale_.const_data_ptr<float>(),
            .shift = shift_.const_data_ptr<float>(),
            .period = scale_.numel(),
            .relu = activation_ == Activation::relu,
            .silu = activation_ == Activation::silu,
            .mask = static_cast<uint8_t*>(saved),
            .slope = static_cast<float*>(saved),
            .begin = 0,
            .end = out.numel()};
  }

 private:
  at::Tensor sweep(void (*kernel)(const PointwiseSpan&), const at::Tensor& in,
                   const at::Tensor& added, const at::Tensor& slope) {
    auto out = workspace_.take(in.sizes(), at::kFloat);
    auto whole = span(out, added, slope);
    whole.in = in.const_data_ptr<float>();
    const int64_t vectors = (whole.end + kWidestVector - 1) / kWidestVector;
    parallel_for(vectors, kWidestVector, [&](int64_t begin, int64_t end) {
      auto part = whole;
      part.begin = begin * kWidestVector;
      part.end = std::min(whole.end, end * kWidestVector);
      kernel(part);
    });
    return out;
  }

  Activation activation_;
  Workspace& workspace_;
  Workspace& slopes_;
  at::Tensor scale_;  // the channels, repeated to a whole number of vectors
  at::Tensor shift_;
};

}  // namespace temper::kernels::cpu
