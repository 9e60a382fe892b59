// Needs no CUDA header, so that every build can run it under GpuEmulation.
#include <temper/kernels/launch.h>
#include <temper/kernels/plain/convolution.h>
#include <temper/kernels/vetting.h>

#include <numeric>

namespace temper::kernels {
namespace cuda {
namespace {

constexpr int64_t kGroup = bodies::Pointwise<float, true>::kGroup;

class GpuPointwise final : public Pointwise {
 public:
  GpuPointwise(int64_t channels, Activation activation, const at::TensorOptions& options)
      : activation_(activation),
        scale_(at::ones({kGroup / std::gcd(channels, kGroup), channels},
                        options.dtype(options.dtype() == at::kDouble ? at::kDouble : at::kFloat))),
        shift_(at::zeros_like(scale_)),
        bias_(at::zeros({channels}, options)) {}

  void load(const at::Tensor& scale, const at::Tensor& shift) override {
    scaled_ = scale.defined();
    if (scaled_) scale_.copy_(scale);
    if (shift.defined()) shift_.copy_(shift);
    if (shift.defined() && is_bias_and_relu()) bias_.copy_(shift);
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& residual,
                     at::Tensor* slope) override {
    if (slope && activation_ == Activation::relu) {
      *slope = at::empty({(input.numel() + kGroup - 1) / kGroup}, input.options().dtype(at::kByte));
    } else if (slope && activation_ == Activation::silu) {
      *slope = at::empty_like(input);
    }
    return sweep<true>(input, residual, slope ? *slope : at::Tensor());
  }

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& slope,
                      const at::Tensor& addend) override {
    return sweep<false>(gradient, addend, slope);
  }

  bool is_bias_and_relu() const { return activation_ == Activation::relu && !scaled_; }
  const at::Tensor& bias() const { return bias_; }

 private:
  template <bool kForward>
  at::Tensor sweep(const at::Tensor& in, const at::Tensor& added, const at::Tensor& slope) const {
    TORCH_CHECK(in.is_contiguous(at::MemoryFormat::ChannelsLast) &&
                in.numel() / kGroup < std::numeric_limits<uint32_t>::max());
    auto out = at::empty(in.sizes(), in.options(), at::MemoryFormat::ChannelsLast);
    const bool masked = slope.defined() && slope.scalar_type() == at::kByte;
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, in.scalar_type(), "pointwise", [&] {
      using Body = bodies::Pointwise<scalar_t, kForward>;
      using Real = typename Body::Real;
      constexpr int64_t kRow = Body::kGroupsInRow * kGroup;
      launch(Body{elements<scalar_t>(out), elements<scalar_t>(in), elements<scalar_t>(added),
                  elements<Real>(scale_), elements<Real>(shift_),
                  static_cast<uint32_t>(scale_.numel() / kGroup), in.numel(),
                  activation_ == Activation::relu, activation_ == Activation::silu,
                  masked ? elements<uint8_t>(slope) : nullptr,
                  masked ? nullptr : elements<scalar_t>(slope)},
             in.device(), (in.numel() + kRow - 1) / kRow, kRow);
    });
    return out;
  }

  Activation activation_;
  at::Tensor scale_;  // the channels, repeated to a whole number of groups
  at::Tensor shift_;
  at::Tensor bias_;  // the shift as cuDNN takes it
  bool scaled_ = false;
};

class CudnnConvolution final : public plain::AtenConvolution {
 public:
  using AtenConvolution::AtenConvolution;

  at::Tensor forward_through(Pointwise& next, const at::Tensor& input, const at::Tensor& residual,
                             at::Tensor* slope) override {
    auto& after = static_cast<GpuPointwise&>(next);
    // The fused kernels that use tensor cores want channels in multiples of eight.
    if (!after.is_bias_and_relu() || shape_.groups > 1 || shape_.pad_before != shape_.pad_after ||
        shape_.input[0] % 8 != 0 || shape_.output[0] % 8 != 0 ||
        input.scalar_type() == at::kDouble) {
      return Convolution::forward_through(next, input, residual, slope);
    }
    const auto in_two = [&](const Tensors& given) {
      return Tensors{after.forward(forward(given[0]), given[1], nullptr)};
    };
    const auto in_one = [&](const Tensors& given) {
      if (!input.is_cuda()) return in_two(given);
      return Tensors{residual.defined()
                         ? at::cudnn_convolution_add_relu(given[0], weight_, given[1], 1,
                                                          after.bias(), shape_.stride, padding_,
                                                          shape_.dilation, 1)
                         : at::cudnn_convolution_relu(given[0], weight_, after.bias(),
                                                      shape_.stride, padding_, shape_.dilation, 1)};
    };
    const auto piece =
        c10::str("cuDNN's fused convolution ", weight_.sizes(), " on ",
                 at::IntArrayRef(shape_.input), residual.defined() ? " with a sum" : "");
    auto output = vetted(piece, {input, residual}, in_one, in_two)[0].contiguous(kChannelsLast);
    if (slope) *slope = output;
    return output;
  }
};

class GpuLayers final : public LayerBackend {
 public:
  explicit GpuLayers(const at::TensorOptions& options) : options_(options) {}

  std::string name() const override { return "cuDNN"; }

  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return std::make_unique<CudnnConvolution>(shape, options_);
  }

  std::unique_ptr<Pointwise> pointwise(int64_t channels, Activation activation) override {
    return std::make_unique<GpuPointwise>(channels, activation, options_);
  }

  /// As much as cuDNN's 32-bit indices allow.
  int64_t block_size(int64_t widest) const override {
    return std::max<int64_t>(1, (int64_t{1} << 30) / widest);
  }

  int64_t padded_size(int64_t samples) const override {
    return samples <= 4 ? samples : (samples + 15) / 16 * 16;
  }

  bool loads_in_place() const override { return true; }

 private:
  at::TensorOptions options_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<LayerBackend> gpu_layers(const at::TensorOptions& options) {
  return std::make_unique<cuda::GpuLayers>(options);
}

}  // namespace temper::kernels
