#include <temper/kernels/cpu/convolution.h>
#include <temper/kernels/cpu/products.h>
#include <temper/kernels/cpu/vector_pointwise.h>
#include <temper/kernels/cpu/weights.h>

#include <map>
#include <mutex>

namespace temper::kernels::cpu {
namespace {

int64_t pixels_of(const Extent& extent) { return extent[1] * extent[2]; }

/// The convolution in one direction. Going back through a stride, a pixel meets only some of the
/// taps, and those that meet the same ones are a phase with weights of its own.
class Gathering {
 public:
  Gathering(const ConvolutionShape& shape, bool backward)
      : from_(backward ? shape.output : shape.input),
        to_(backward ? shape.input : shape.output),
        taps_(shape.kernel[0] * shape.kernel[1]),
        backward_(backward),
        sources_(pixels_of(to_) * taps_),
        zeros_(from_[0]) {
    // Along one axis: where a tap reads, which may lie in the padding; nothing if between strides.
    const auto source = [&](size_t axis, int64_t at, int64_t tap) -> std::optional<int64_t> {
      const int64_t reach = tap * shape.dilation[axis] - shape.pad_before[axis];
      if (!backward) return at * shape.stride[axis] + reach;
      if ((at - reach) % shape.stride[axis] != 0) return std::nullopt;
      return (at - reach) / shape.stride[axis];
    };
    for (int32_t pixel = 0; pixel < pixels_of(to_); ++pixel) {
      std::vector<int64_t> met;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const auto y = source(0, pixel / to_[2], tap / shape.kernel[1]);
        const auto x = source(1, pixel % to_[2], tap % shape.kernel[1]);
        if (!y || !x) continue;
        const bool inside = *y >= 0 && *y < from_[1] && *x >= 0 && *x < from_[2];
        sources_[pixel * taps_ + met.size()] = inside ? *y * from_[2] + *x : -1;
        met.push_back(tap);
      }
      phases_[met].pixels.push_back(pixel);
    }
  }

  void outdate() { current_ = false; }

  void pack_if_outdated(const Weights& weights) {
    if (current_) return;
    const std::scoped_lock lock(mutex_);
    if (current_) return;
    const auto folded = weights.scaled().flatten(2);
    const auto by_panel =
        (backward_ ? folded.transpose(0, 1) : folded).unflatten(0, {-1, kWidestVector});
    for (auto& [taps, phase] : phases_) {
      phase.panels =
          by_panel.permute({0, 3, 2, 1}).index_select(1, at::tensor(taps, at::kLong)).contiguous();
    }
    current_ = true;
  }

  at::Tensor run(const at::Tensor& from, const VectorPointwise& layer, const at::Tensor& added,
                 const at::Tensor& local_grad, Workspace& workspace) const {
    auto to = workspace.take({from.size(0), to_[0], to_[1], to_[2]}, at::kFloat);
    const auto ending = layer.span(to, added, local_grad);
    for (const auto& phase : phases_) {
      const auto whole = product(phase, phase.second.pixels, from.const_data_ptr<float>());
      parallel_for(from.size(0) * whole.count, (whole.taps * from_[0] / 16 + 1) * to_[0],
                   [&](int64_t begin, int64_t end) {
                     auto part = whole;
                     part.begin = begin;
                     part.end = end;
                     convolve_pixels(part, ending, backward_);
                   });
    }
    return to;
  }

  /// Going forward, where there is one phase.
  void run_at(Pixels pixels, const float* from, const PointwiseSpan& ending) const {
    convolve_pixels(product(*phases_.begin(), pixels, from), ending, false);
  }

 private:
  struct Phase {
    std::vector<int32_t> pixels;
    at::Tensor panels;
  };
  /// Phases, keyed by their taps.
  using Phases = std::map<std::vector<int64_t>, Phase>;

  PixelProduct product(const Phases::value_type& phase, Pixels pixels, const float* from) const {
    return {.maps = from,
            .panels = phase.second.panels.const_data_ptr<float>(),
            .zeros = zeros_.data(),
            .taps = std::ssize(phase.first),
            .channels = from_[0],
            .outputs = to_[0],
            .sources = sources_.data(),
            .sources_stride = taps_,
            .input_pixels = pixels_of(from_),
            .output_pixels = pixels_of(to_),
            .pixels = pixels.data(),
            .count = std::ssize(pixels),
            .begin = 0,
            .end = std::ssize(pixels)};
  }

  Extent from_;
  Extent to_;
  int64_t taps_;
  bool backward_;
  std::vector<int32_t> sources_;
  std::vector<float> zeros_;
  Phases phases_;
  std::mutex mutex_;
  std::atomic<bool> current_ = false;
};

class IndirectConvolution final : public Convolution {
 public:
  IndirectConvolution(const ConvolutionShape& shape, Workspace& workspace)
      : shape_(shape),
        workspace_(workspace),
        unchanged_(std::max(shape.input[0], shape.output[0]), Activation::none, workspace,
                   workspace),
        forward_(shape, false) {
    if (shape.input[0] % kWidestVector == 0) backward_.emplace(shape, true);
  }

  void load(const at::Tensor& weight, const at::Tensor& scale) override {
    if (!weights_.take(weight, scale)) return;
    forward_.outdate();
    if (backward_) backward_->outdate();
  }

  at::Tensor forward(const at::Tensor& input) override {
    return forward_through(unchanged_, input, {}, nullptr);
  }
  at::Tensor backward(const at::Tensor& gradient) override {
    return backward_through(unchanged_, gradient, {}, {});
  }

  at::Tensor forward_through(Pointwise& next, const at::Tensor& input, const at::Tensor& residual,
                             at::Tensor* local_grad) override {
    const auto& layer = static_cast<VectorPointwise&>(next);
    const int64_t outputs = input.size(0) * c10::multiply_integers(shape_.output);
    forward_.pack_if_outdated(weights_);
    return forward_.run(input, layer, residual, layer.allocate(local_grad, outputs), workspace_);
  }

  at::Tensor backward_through(Pointwise& previous, const at::Tensor& gradient,
                              const at::Tensor& local_grad, const at::Tensor& addend) override {
    backward_.value().pack_if_outdated(weights_);
    return backward_->run(gradient, static_cast<VectorPointwise&>(previous), addend, local_grad,
                          workspace_);
  }

  bool computes_pixels() const override { return true; }

  void forward_at(Pixels pixels, const Pointwise* next, const SampleMaps& maps) override {
    const auto& layer = next ? static_cast<const VectorPointwise&>(*next) : unchanged_;
    forward_.pack_if_outdated(weights_);
    forward_.run_at(pixels, maps.input, layer.span(maps.output, maps.residual));
  }

 private:
  ConvolutionShape shape_;
  Workspace& workspace_;
  VectorPointwise unchanged_;
  Weights weights_;
  Gathering forward_;
  std::optional<Gathering> backward_;
};

}  // namespace

bool is_narrow(const ConvolutionShape& shape) {
  const int64_t taps = shape.kernel[0] * shape.kernel[1];
  return shape.groups == 1 && taps <= kMostTaps && shape.output[0] % kWidestVector == 0 &&
         (shape.input[0] % kWidestVector == 0 || is_stem(shape)) &&
         taps * shape.input[0] * shape.output[0] <= kMostNarrowWeights;
}

std::unique_ptr<Convolution> direct_convolution(const ConvolutionShape& shape, Workspace& workspace,
                                                bool bf16) {
  if (!bf16 && is_narrow(shape)) return std::make_unique<IndirectConvolution>(shape, workspace);
  return onednn_convolution(shape, workspace, bf16);
}

}  // namespace temper::kernels::cpu
