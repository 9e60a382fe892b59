#pragma once

#include <temper/kernels/activation.h>

#include <ATen/core/Tensor.h>

#include <array>
#include <memory>
#include <span>

/// The layers of a network whose weights stand still: forward, and the gradient to the input.
/// Every activation is a channels-last N×C×H×W tensor.
namespace temper::kernels {

/// One sample's channels, height and width.
using Extent = std::array<int64_t, 3>;
using Pair = std::array<int64_t, 2>;

struct ConvolutionShape {
  Extent input{};
  Extent output{};
  Pair kernel{1, 1};
  Pair stride{1, 1};
  Pair dilation{1, 1};
  Pair pad_before{0, 0};
  Pair pad_after{0, 0};
  int64_t groups = 1;

  bool operator==(const ConvolutionShape&) const = default;
};

class Pointwise;

/// The results of a convolution and the two pointwise layers after it.
struct SumAndOutput {
  at::Tensor sum;
  at::Tensor output;
};

/// Positions in one sample's maps, counted row by row, in rising order.
using Pixels = std::span<const int32_t>;

/// What a layer reads and writes of one sample, on a CPU. `residual` may be null.
struct SampleMaps {
  const float* input;
  const float* residual;
  float* output;
};

class Convolution {
 public:
  virtual ~Convolution() = default;
  /// Takes the weights for later calls, each output channel times `scale` if that is defined.
  virtual void load(const at::Tensor& weight, const at::Tensor& scale) = 0;
  virtual at::Tensor forward(const at::Tensor& input) = 0;
  virtual at::Tensor backward(const at::Tensor& gradient) = 0;
  /// `next.forward` of this layer's output, which a back end may do in one pass.
  virtual at::Tensor forward_through(Pointwise& next, const at::Tensor& input,
                                     const at::Tensor& residual, at::Tensor* local_grad);
  /// `previous.backward` of this layer's gradient, which a back end may do in one pass.
  virtual at::Tensor backward_through(Pointwise& previous, const at::Tensor& gradient,
                                      const at::Tensor& local_grad, const at::Tensor& addend);
  /// Where the back end `fuses_sums`: `next.forward` of `linear.forward` of this layer's output.
  /// `linear` only shifts and adds the residual, and may be null.
  virtual SumAndOutput forward_through_sum(Pointwise* /*linear*/, const at::Tensor& /*residual*/,
                                           Pointwise& /*next*/, const at::Tensor& /*input*/,
                                           at::Tensor* /*local_grad*/, bool /*keeps_sum*/) {
    TORCH_CHECK(false, "this convolution fuses no sum");
  }
  /// `previous.backward` of the sum of this layer's gradient and `others`. Only a back end that
  /// `fuses_sums` has it.
  virtual at::Tensor backward_through_sum(Pointwise& /*previous*/, const at::Tensor& /*gradient*/,
                                          const at::Tensor& /*local_grad*/,
                                          const at::Tensor& /*others*/) {
    TORCH_CHECK(false, "this convolution fuses no sum");
  }
  /// Whether this convolution and its back end's pointwise layers have `forward_at`.
  virtual bool computes_pixels() const { return false; }
  /// `forward_through`, for these output pixels alone. `next` may be null.
  virtual void forward_at(Pixels /*pixels*/, const Pointwise* /*next*/,
                          const SampleMaps& /*maps*/) {
    TORCH_CHECK(false, "this convolution computes only whole maps");
  }
  /// The weights' gradient, for training on a back end that `trains_faster`. It needs no loaded
  /// weights.
  virtual at::Tensor weight_gradient(const at::Tensor& /*input*/, const at::Tensor& /*gradient*/) {
    TORCH_CHECK(false, "this convolution has no weight gradient");
  }
};

/// activation(input * scale + shift + residual), with scale and shift by channel.
class Pointwise {
 public:
  virtual ~Pointwise() = default;
  /// Either may be undefined.
  virtual void load(const at::Tensor& scale, const at::Tensor& shift) = 0;
  /// `residual` may be undefined. `local_grad`, unless null, receives what `backward` needs.
  virtual at::Tensor forward(const at::Tensor& input, const at::Tensor& residual,
                             at::Tensor* local_grad) = 0;
  /// gradient * local_grad * scale + addend, where `addend` may be undefined.
  virtual at::Tensor backward(const at::Tensor& gradient, const at::Tensor& local_grad,
                              const at::Tensor& addend) = 0;

  /// `forward`, for these pixels alone.
  virtual void forward_at(Pixels /*pixels*/, const SampleMaps& /*maps*/) {
    TORCH_CHECK(false, "this layer computes only whole maps");
  }

  /// Where the back end pads images' channels: `forward` from float N×C×H×W images to the padded
  /// maps, and `backward` into such images. The layer has no activation.
  virtual at::Tensor from_images(const at::Tensor& /*images*/) {
    TORCH_CHECK(false, "this layer pads no images");
  }
  virtual void to_images(const at::Tensor& /*gradient*/, const at::Tensor& /*images*/) {
    TORCH_CHECK(false, "this layer pads no images");
  }
};

inline at::Tensor Convolution::forward_through(Pointwise& next, const at::Tensor& input,
                                               const at::Tensor& residual, at::Tensor* local_grad) {
  return next.forward(forward(input), residual, local_grad);
}

inline at::Tensor Convolution::backward_through(Pointwise& previous, const at::Tensor& gradient,
                                                const at::Tensor& local_grad,
                                                const at::Tensor& addend) {
  return previous.backward(backward(gradient), local_grad, addend);
}

/// Makes layers for one device and type. It outlives them, and serves one thread at a time.
class LayerBackend {
 public:
  virtual ~LayerBackend() = default;
  virtual std::string name() const = 0;
  virtual std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) = 0;
  virtual std::unique_ptr<Pointwise> pointwise(int64_t channels, Activation activation) = 0;
  /// Sums `maps` times `others` for each sample and channel, into maps of one pixel in at least
  /// float32.
  virtual at::Tensor sum_of_products(const at::Tensor& maps, const at::Tensor& others) {
    return maps.to(c10::promoteTypes(maps.scalar_type(), at::kFloat)).mul(others).sum({2, 3}, true);
  }
  /// For each channel, the means of l and of l times r, where l and r are `left` and `right` less
  /// their centres.
  virtual std::array<at::Tensor, 2> moments(const at::Tensor& left, const at::Tensor& left_centre,
                                            const at::Tensor& right,
                                            const at::Tensor& right_centre) {
    const auto centred = left.sub(left_centre.view({-1, 1, 1}));
    return {centred.mean({0, 2, 3}),
            centred.mul(right.sub(right_centre.view({-1, 1, 1}))).mean({0, 2, 3})};
  }
  /// Times `factors`, which are maps of one pixel, plus `addend` if that is defined.
  virtual at::Tensor gated(const at::Tensor& maps, const at::Tensor& factors,
                           const at::Tensor& addend) {
    return addend.defined() ? addend.addcmul(maps, factors) : maps.mul(factors);
  }
  /// Normalises each pixel over its channels. `kept` receives what the backward pass needs.
  virtual at::Tensor layer_norm(const at::Tensor& maps, double eps, std::vector<at::Tensor>& kept);
  /// The gradient to those maps, plus `addend` if that is defined.
  virtual at::Tensor layer_norm_backward(const at::Tensor& gradient,
                                         const std::vector<at::Tensor>& kept,
                                         const at::Tensor& addend);
  /// Scaled dot-product attention without a mask, under autograd. It is undefined where ATen's is
  /// to be used.
  virtual at::Tensor attention(const at::Tensor& /*queries*/, const at::Tensor& /*keys*/,
                               const at::Tensor& /*values*/, double /*scale*/) {
    return {};
  }
  /// How many samples to take through all layers together, given the widest layer's elements.
  virtual int64_t block_size(int64_t widest) const = 0;
  /// The block size for a thread that takes blocks of its own through all layers, given the widest
  /// layer's elements and the most weights in a layer. It is 0 where the threads had better share
  /// each layer's work. Otherwise the threads of one `parallel_for` may call the layers together.
  virtual int64_t thread_block_size(int64_t /*widest*/, int64_t /*most_weights*/) const {
    return 0;
  }
  /// The size to pad a block to, where planning for a new size costs more than idle samples.
  virtual int64_t padded_size(int64_t samples) const { return samples; }
  /// Whether `load` keeps every address, so that a recording of the layers sees new weights.
  virtual bool loads_in_place() const { return false; }
  virtual bool fuses_sums() const { return false; }
  /// The channels that the first convolution would rather have, if the images have these.
  virtual int64_t padded_channels(int64_t channels) const { return channels; }
  /// Whether this convolution, with its weight gradient, beats ATen's on a batch of this size.
  virtual bool trains_faster(const ConvolutionShape& /*shape*/, int64_t /*batch*/) const {
    return false;
  }
};

/// ATen operations, for any device and type. They define what the others must compute.
std::unique_ptr<LayerBackend> portable_layers(const at::TensorOptions& options);

/// oneDNN and Highway, for float32 tensors on a CPU. Null in a build without them. With bfloat16 as
/// `products`, it multiplies in that type where that is faster.
std::unique_ptr<LayerBackend> tuned_cpu_layers(at::ScalarType products = at::kFloat);

/// Temper's own kernels and cuDNN's, as kernels/plans.h chooses among them.
std::unique_ptr<LayerBackend> gpu_layers(const at::TensorOptions& options);

}  // namespace temper::kernels
