#include <temper/kernels/plain/convolution.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <limits>

namespace temper::kernels {
namespace {

class PortableConvolution final : public Convolution {
 public:
  PortableConvolution(const ConvolutionShape& shape, const at::TensorOptions& options)
      : shape_(shape), weight_(plain::empty_weight(shape, options)) {}

  void load(const at::Tensor& weight, const at::Tensor& scale) override {
    weight_.copy_(scale.defined() ? weight * scale.view({-1, 1, 1, 1}) : weight);
  }
  at::Tensor forward(const at::Tensor& input) override {
    return plain::convolve(shape_, input, weight_);
  }
  at::Tensor backward(const at::Tensor& gradient) override {
    return plain::input_gradient(shape_, gradient, weight_);
  }

 private:
  ConvolutionShape shape_;
  at::Tensor weight_;
};

class PortablePointwise final : public Pointwise {
 public:
  explicit PortablePointwise(Activation activation) : activation_(activation) {}

  void load(const at::Tensor& scale, const at::Tensor& shift) override {
    scale_ = scale.defined() ? scale.view({1, -1, 1, 1}) : scale;
    shift_ = shift.defined() ? shift.view({1, -1, 1, 1}) : shift;
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& residual,
                     at::Tensor* local_grad) override {
    auto sum = scale_.defined() ? input * scale_ : input;
    if (shift_.defined()) sum = sum + shift_;
    if (residual.defined()) sum = sum + residual;
    if (activation_ == Activation::relu) {
      if (local_grad) *local_grad = sum > 0;
      sum = sum.relu();
    } else if (activation_ == Activation::silu) {
      if (local_grad)
        *local_grad = at::silu_backward(at::ones_like(sum), sum).to(input.scalar_type());
      sum = at::silu(sum);
    } else if (activation_ == Activation::gelu) {
      if (local_grad)
        *local_grad = at::gelu_backward(at::ones_like(sum), sum).to(input.scalar_type());
      sum = at::gelu(sum);
    }
    return sum.to(input.scalar_type());
  }

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& local_grad,
                      const at::Tensor& addend) override {
    auto result = gradient;
    if (activation_ != Activation::none)
      result =
          activation_ == Activation::relu ? at::where(local_grad, result, 0) : result * local_grad;
    if (scale_.defined()) result = result * scale_;
    if (addend.defined()) result = result + addend;
    return result.to(gradient.scalar_type());
  }

 private:
  Activation activation_;
  at::Tensor scale_;
  at::Tensor shift_;
};

class PortableLayers final : public LayerBackend {
 public:
  explicit PortableLayers(const at::TensorOptions& options) : options_(options) {}

  std::string name() const override { return "portable"; }
  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return std::make_unique<PortableConvolution>(shape, options_);
  }
  std::unique_ptr<Pointwise> pointwise(int64_t /*channels*/, Activation activation) override {
    return std::make_unique<PortablePointwise>(activation);
  }
  int64_t block_size(int64_t widest) const override {
    // On a CPU, blocks that stay in cache; a GPU wants all the work at once.
    if (!options_.device().is_cpu()) return std::numeric_limits<int32_t>::max();
    return std::max<int64_t>(1, at::get_num_threads() * (int64_t{1} << 19) / widest);
  }

 private:
  at::TensorOptions options_;
};

}  // namespace

at::Tensor LayerBackend::layer_norm(const at::Tensor& maps, double eps,
                                    std::vector<at::Tensor>& kept) {
  const auto pixels = maps.permute({0, 2, 3, 1});
  const auto [output, mean, inverse] = at::native_layer_norm(pixels, maps.size(1), {}, {}, eps);
  kept = {pixels, mean, inverse};
  return output.permute({0, 3, 1, 2});
}

at::Tensor LayerBackend::layer_norm_backward(const at::Tensor& gradient,
                                             const std::vector<at::Tensor>& kept,
                                             const at::Tensor& addend) {
  const auto found = std::get<0>(at::native_layer_norm_backward(
                                     gradient.permute({0, 2, 3, 1}), kept[0], gradient.size(1),
                                     kept[1], kept[2], {}, {}, {true, false, false}))
                         .permute({0, 3, 1, 2});
  return addend.defined() ? found.add_(addend) : found;
}

std::unique_ptr<LayerBackend> portable_layers(const at::TensorOptions& options) {
  return std::make_unique<PortableLayers>(options);
}

}  // namespace temper::kernels
