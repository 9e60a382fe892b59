#include <temper/kernels/cpu/convolution.h>
#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/cpu/pointwise.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <numeric>

namespace temper::kernels {
namespace cpu {
namespace {

class VectorPointwise final : public Pointwise {
 public:
  VectorPointwise(int64_t channels, Activation activation, Workspace& workspace)
      : activation_(activation),
        workspace_(workspace),
        scale_(at::ones({kWidestVector / std::gcd(channels, kWidestVector), channels}, at::kFloat)),
        shift_(at::zeros_like(scale_)) {}

  void load(const at::Tensor& scale, const at::Tensor& shift) override {
    scale.defined() ? scale_.copy_(scale) : scale_.fill_(1);
    shift.defined() ? shift_.copy_(shift) : shift_.zero_();
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& residual,
                     at::Tensor* slope) override {
    if (slope && activation_ == Activation::relu) {
      *slope = at::empty({mask_bytes(input.numel())}, at::kByte);
    } else if (slope && activation_ == Activation::silu) {
      *slope = at::empty({input.numel()}, at::kFloat);
    }
    return sweep(pointwise_forward, input, residual, slope ? *slope : at::Tensor());
  }

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& slope,
                      const at::Tensor& addend) override {
    return sweep(pointwise_backward, gradient, addend, slope);
  }

 private:
  at::Tensor sweep(void (*kernel)(const PointwiseSpan&), const at::Tensor& in,
                   const at::Tensor& added, const at::Tensor& slope) {
    auto out = workspace_.take(in.sizes(), at::kFloat);
    void* saved = slope.defined() ? slope.data_ptr() : nullptr;
    const PointwiseSpan whole{.out = out.mutable_data_ptr<float>(),
                              .in = in.const_data_ptr<float>(),
                              .added = added.defined() ? added.const_data_ptr<float>() : nullptr,
                              .scale = scale_.const_data_ptr<float>(),
                              .shift = shift_.const_data_ptr<float>(),
                              .period = scale_.numel(),
                              .relu = activation_ == Activation::relu,
                              .silu = activation_ == Activation::silu,
                              .mask = static_cast<uint8_t*>(saved),
                              .slope = static_cast<float*>(saved),
                              .begin = 0,
                              .end = in.numel()};
    const int64_t vectors = (whole.end + kWidestVector - 1) / kWidestVector;
    parallel_for(vectors, kWidestVector, [&](int64_t begin, int64_t end) {
      auto span = whole;
      span.begin = begin * kWidestVector;
      span.end = std::min(whole.end, end * kWidestVector);
      kernel(span);
    });
    return out;
  }

  Activation activation_;
  Workspace& workspace_;
  at::Tensor scale_;  // the channels, repeated to a whole number of vectors
  at::Tensor shift_;
};

class TunedLayers final : public LayerBackend {
 public:
  std::string name() const override { return "oneDNN"; }
  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return direct_convolution(shape, workspace_);
  }
  std::unique_ptr<Pointwise> pointwise(int64_t channels, Activation activation) override {
    return std::make_unique<VectorPointwise>(channels, activation, workspace_);
  }
  int64_t block_size(int64_t widest) const override {
    constexpr int64_t kElementsPerThread = int64_t{1} << 18;
    return at::get_num_threads() * std::clamp<int64_t>(kElementsPerThread / widest, 1, 16);
  }

 private:
  Workspace workspace_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<LayerBackend> tuned_cpu_layers() { return std::make_unique<cpu::TunedLayers>(); }

}  // namespace temper::kernels
