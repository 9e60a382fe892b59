#include <temper/kernels/cuda/job.h>
#include <temper/kernels/plain/convolution.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels {
namespace cuda {
namespace {

class GpuPointwise final : public Pointwise {
 public:
  GpuPointwise(Activation activation, const at::TensorOptions& options)
      : activation_(activation), options_(options) {}

  void load(const at::Tensor& scale, const at::Tensor& shift) override {
    for (const auto& [own, given] : {std::pair{&scale_, &scale}, {&shift_, &shift}}) {
      if (!given->defined()) continue;
      if (!own->defined())
        *own =
            at::empty(given->sizes(),
                      options_.dtype(options_.dtype() == at::kDouble ? at::kDouble : at::kFloat));
      own->copy_(*given);
    }
  }

  Epilogue for_forward(const at::Tensor& residual, const at::Tensor* local_grad) const {
    return {.scale = scale_,
            .shift = shift_,
            .activation = activation_,
            .added = residual,
            .keeps_local_grad = local_grad != nullptr && activation_ != Activation::none};
  }

  Epilogue for_backward(const at::Tensor& local_grad, const at::Tensor& addend) const {
    return {.scale = scale_, .activation = activation_, .added = addend, .local_grad = local_grad};
  }

  const at::Tensor& shift() const { return shift_; }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& residual,
                     at::Tensor* local_grad) override {
    const auto results = apply_epilogue(input, for_forward(residual, local_grad), true);
    if (local_grad) *local_grad = results.local_grad;
    return results.output;
  }

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& local_grad,
                      const at::Tensor& addend) override {
    return apply_epilogue(gradient, for_backward(local_grad, addend), false).output;
  }

  at::Tensor from_images(const at::Tensor& images) override {
    const auto fused = [&](const TensorVector& given) {
      const auto maps = plain::empty_maps(
          images.size(0), {bodies::kGroup, images.size(2), images.size(3)}, options_);
      convert(given[0], maps, true);
      return TensorVector{maps};
    };
    const auto by_definition = [&](const TensorVector& given) {
      auto maps = scaled(given[0]);
      if (shift_.defined()) maps = maps + shift_.view({-1, 1, 1});
      maps = at::constant_pad_nd(maps, {0, 0, 0, 0, 0, bodies::kGroup - images.size(1)});
      return TensorVector{maps.to(options_).contiguous(at::MemoryFormat::ChannelsLast)};
    };
    return run_verified(c10::str("the images' conversion to ", options_.dtype()),
                        {images.to(at::kFloat).contiguous()}, fused, by_definition)[0];
  }

  void to_images(const at::Tensor& gradient, const at::Tensor& images) override {
    const auto fused = [&](const TensorVector& given) {
      convert(given[1], given[0], false);
      return TensorVector{given[1]};
    };
    const auto by_definition = [&](const TensorVector& given) {
      return TensorVector{given[1].copy_(scaled(given[0].narrow(1, 0, images.size(1))))};
    };
    const auto floats =
        images.scalar_type() == at::kFloat ? images : at::empty_like(images, at::kFloat);
    images.copy_(run_verified("the gradient's conversion to images", {gradient, floats}, fused,
                              by_definition)[0]);
  }

 private:
  at::Tensor scaled(const at::Tensor& maps) const {
    return scale_.defined() ? maps * scale_.view({-1, 1, 1}) : maps;
  }

  void convert(const at::Tensor& images, const at::Tensor& maps, bool forward) const {
    const auto pixels = static_cast<int>(images.size(2) * images.size(3));
    AT_DISPATCH_REDUCED_FLOATING_TYPES(maps.scalar_type(), "image layout", [&] {
      launch(bodies::ImageLayout<scalar_t>{elements<float>(images), elements<scalar_t>(maps),
                                           elements<float>(scale_), elements<float>(shift_),
                                           static_cast<int>(images.size(1)), pixels, forward},
             maps.device(), images.size(0), pixels);
    });
  }

  Activation activation_;
  at::TensorOptions options_;
  at::Tensor scale_;
  at::Tensor shift_;
};

const GpuPointwise& on_gpu(const Pointwise& layer) {
  return static_cast<const GpuPointwise&>(layer);
}

class GpuConvolution final : public Convolution {
 public:
  GpuConvolution(const ConvolutionShape& shape, const at::TensorOptions& options)
      : shape_(shape), weights_(shape, options) {}

  void load(const at::Tensor& weight, const at::Tensor& scale) override {
    weights_.load(weight, scale);
  }

  at::Tensor forward(const at::Tensor& input) override { return ahead(input, {}, nullptr).output; }
  at::Tensor backward(const at::Tensor& gradient) override { return back(gradient, {}); }

  at::Tensor forward_through(Pointwise& next, const at::Tensor& input, const at::Tensor& residual,
                             at::Tensor* local_grad) override {
    return ahead(input, on_gpu(next).for_forward(residual, local_grad), local_grad).output;
  }

  at::Tensor backward_through(Pointwise& previous, const at::Tensor& gradient,
                              const at::Tensor& local_grad, const at::Tensor& addend) override {
    return back(gradient, on_gpu(previous).for_backward(local_grad, addend));
  }

  SumAndOutput forward_through_sum(Pointwise* linear, const at::Tensor& residual, Pointwise& next,
                                   const at::Tensor& input, at::Tensor* local_grad,
                                   bool keeps_sum) override {
    auto epilogue = on_gpu(next).for_forward(residual, local_grad);
    if (linear) epilogue.bias = on_gpu(*linear).shift();
    epilogue.added_before = true;
    epilogue.keeps_sum = keeps_sum;
    const auto results = ahead(input, epilogue, local_grad);
    return {results.sum, results.output};
  }

  at::Tensor backward_through_sum(Pointwise& previous, const at::Tensor& gradient,
                                  const at::Tensor& local_grad, const at::Tensor& others) override {
    auto epilogue = on_gpu(previous).for_backward(local_grad, others);
    epilogue.added_before = true;
    return back(gradient, epilogue);
  }

 private:
  EpilogueResults ahead(const at::Tensor& input, const Epilogue& epilogue, at::Tensor* local_grad) {
    auto results = run({shape_, Pass::forward, input, &weights_, epilogue});
    if (local_grad) *local_grad = results.local_grad;
    return results;
  }

  at::Tensor back(const at::Tensor& gradient, const Epilogue& epilogue) {
    return run({shape_, Pass::input_gradient, gradient, &weights_, epilogue}).output;
  }

  ConvolutionShape shape_;
  Weights weights_;
};

class GpuLayers final : public LayerBackend {
 public:
  explicit GpuLayers(const at::TensorOptions& options) : options_(options) {}

  std::string name() const override { return "GPU kernels"; }

  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return std::make_unique<GpuConvolution>(shape, options_);
  }

  std::unique_ptr<Pointwise> pointwise(int64_t /*channels*/, Activation activation) override {
    return std::make_unique<GpuPointwise>(activation, options_);
  }

  /// A block has as many samples as 32-bit indices allow.
  int64_t block_size(int64_t widest) const override {
    return std::max<int64_t>(1, (int64_t{1} << 30) / widest);
  }

  int64_t padded_size(int64_t samples) const override {
    return samples <= 4 ? samples : (samples + 15) / 16 * 16;
  }

  /// Tensor cores take channels in multiples of eight.
  int64_t padded_channels(int64_t channels) const override {
    return options_.dtype().itemsize() == 2 ? std::max<int64_t>(channels, bodies::kGroup)
                                            : channels;
  }

  bool loads_in_place() const override { return true; }
  bool fuses_sums() const override { return true; }

 private:
  at::TensorOptions options_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<LayerBackend> gpu_layers(const at::TensorOptions& options) {
  return std::make_unique<cuda::GpuLayers>(options);
}

}  // namespace temper::kernels
