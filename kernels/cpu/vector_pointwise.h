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
  VectorPointwise(int64_t channels, Activation activation, Workspace& workspace,
                  Workspace& local_grads)
      : activation_(activation),
        workspace_(workspace),
        local_grads_(local_grads),
        scale_(at::ones({kWidestVector / std::gcd(channels, kWidestVector), channels}, at::kFloat)),
        shift_(at::zeros_like(scale_)) {}

  void load(const at::Tensor& scale, const at::Tensor& shift) override {
    scale.defined() ? scale_.copy_(scale) : scale_.fill_(1);
    shift.defined() ? shift_.copy_(shift) : shift_.zero_();
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& residual,
                     at::Tensor* local_grad) override {
    return sweep(pointwise_forward, input, residual, allocate(local_grad, input.numel()));
  }

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& local_grad,
                      const at::Tensor& addend) override {
    return sweep(pointwise_backward, gradient, addend, local_grad);
  }

  void forward_at(Pixels pixels, const SampleMaps& maps) override {
    const int64_t channels = scale_.size(1);
    auto run = span(nullptr, nullptr);
    for (size_t first = 0, end = 1; first < pixels.size(); first = end++) {
      while (end < pixels.size() && pixels[end] == pixels[end - 1] + 1) ++end;
      const int64_t offset = pixels[first] * channels;
      run.in = maps.input + offset;
      run.added = maps.residual ? maps.residual + offset : nullptr;
      run.out = maps.output + offset;
      run.end = static_cast<int64_t>(end - first) * channels;
      pointwise_forward(run);
    }
  }

  /// Gives `local_grad` its memory, unless it is null or not needed, and returns it.
  at::Tensor allocate(at::Tensor* local_grad, int64_t elements) const {
    if (!local_grad || activation_ == Activation::none) return {};
    return *local_grad = activation_ == Activation::relu
                             ? local_grads_.take({mask_bytes(elements)}, at::kByte)
                             : local_grads_.take({elements}, at::kFloat);
  }

  /// This layer over all of `out`, but for its input.
  PointwiseSpan span(const at::Tensor& out, const at::Tensor& added,
                     const at::Tensor& local_grad) const {
    auto whole = span(out.mutable_data_ptr<float>(),
                      added.defined() ? added.const_data_ptr<float>() : nullptr);
    void* saved = local_grad.defined() ? local_grad.data_ptr() : nullptr;
    whole.mask = static_cast<uint8_t*>(saved);
    whole.local_grad = static_cast<float*>(saved);
    whole.end = out.numel();
    return whole;
  }

  /// This layer's span for a forward pass that keeps nothing. The caller sets its input and range.
  PointwiseSpan span(float* out, const float* added) const {
    return {.out = out,
            .in = nullptr,
            .added = added,
            .scale = scale_.const_data_ptr<float>(),
            .shift = shift_.const_data_ptr<float>(),
            .period = scale_.numel(),
            .activation = activation_,
            .mask = nullptr,
            .local_grad = nullptr,
            .begin = 0,
            .end = 0};
  }

 private:
  at::Tensor sweep(void (*kernel)(const PointwiseSpan&), const at::Tensor& in,
                   const at::Tensor& added, const at::Tensor& local_grad) {
    auto out = workspace_.take(in.sizes(), at::kFloat);
    auto whole = span(out, added, local_grad);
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
  Workspace& local_grads_;
  at::Tensor scale_;  // the channels, repeated to a whole number of vectors
  at::Tensor shift_;
};

}  // namespace temper::kernels::cpu
