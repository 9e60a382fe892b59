#include <temper/kernels/cpu/convolution.h>
#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/cpu/pointwise.h>

#include <ATen/ATen.h>
#include <ATen/ceil_div.h>

namespace temper::kernels::cpu {
namespace {

/// The backward pass is a 1×1 convolution, which gives each output pixel's gradient to its whole
/// window, and a sum over the windows.
class StemConvolution final : public Convolution {
 public:
  StemConvolution(const ConvolutionShape& shape, Workspace& workspace)
      : shape_(shape),
        window_(at::round_up<int64_t>(shape.kernel[0] * shape.kernel[1] * shape.input[0],
                                      kWidestVector)),
        workspace_(workspace),
        direct_(direct_convolution(shape, workspace)),
        to_windows_(direct_convolution({shape.output, {window_, shape.output[1], shape.output[2]}},
                                       workspace)) {}

  void load(const at::Tensor& weight, const at::Tensor& scale) override {
    direct_->load(weight, scale);
    const auto folded = scale.defined() ? weight * scale.view({-1, 1, 1, 1}) : weight;
    const auto places = folded.permute({2, 3, 1, 0}).flatten(0, 2);
    to_windows_->load(
        at::constant_pad_nd(places, {0, 0, 0, window_ - places.size(0)}).view({window_, -1, 1, 1}),
        {});
  }

  at::Tensor forward(const at::Tensor& input) override { return direct_->forward(input); }

  at::Tensor forward_through(Pointwise& next, const at::Tensor& input, const at::Tensor& residual,
                             at::Tensor* local_grad) override {
    return direct_->forward_through(next, input, residual, local_grad);
  }

  bool computes_pixels() const override { return direct_->computes_pixels(); }
  void forward_at(Pixels pixels, const Pointwise* next, const SampleMaps& maps) override {
    direct_->forward_at(pixels, next, maps);
  }

  at::Tensor backward(const at::Tensor& gradient) override {
    const auto windows = to_windows_->forward(gradient);
    const auto& [channels, height, width] = shape_.input;
    auto images = workspace_.take({gradient.size(0), channels, height, width}, at::kFloat);
    parallel_for(gradient.size(0), windows.stride(0), [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) {
        add_up(windows.const_data_ptr<float>() + sample * windows.stride(0),
               images.mutable_data_ptr<float>() + sample * images.stride(0));
      }
    });
    return images;
  }

 private:
  /// A window's row is one run of floats in the image, so each of its places is one strided sweep.
  void add_up(const float* windows, float* image) const {
    const auto [channels, height, width] = shape_.input;
    const int64_t run = shape_.kernel[1] * channels;
    const int64_t across = shape_.output[2];
    const int64_t step = shape_.stride[1] * channels;
    std::fill_n(image, channels * height * width, 0);
    for (int64_t row = 0; row < shape_.output[1]; ++row) {
      for (int64_t down = 0; down < shape_.kernel[0]; ++down) {
        const int64_t y = row * shape_.stride[0] + down - shape_.pad_before[0];
        if (y < 0 || y >= height) continue;
        float* line = image + y * width * channels;
        for (int64_t place = 0; place < run; ++place) {
          const float* from = windows + row * across * window_ + down * run + place;
          const int64_t offset = place - shape_.pad_before[1] * channels;
          const int64_t end = std::min(across, (width * channels - offset + step - 1) / step);
          for (int64_t x = std::max<int64_t>(0, (step - 1 - offset) / step); x < end; ++x)
            line[x * step + offset] += from[x * window_];
        }
      }
    }
  }

  ConvolutionShape shape_;
  /// The number of places in a window, padded to whole vectors.
  int64_t window_;
  Workspace& workspace_;
  std::unique_ptr<Convolution> direct_;
  std::unique_ptr<Convolution> to_windows_;
};

}  // namespace

bool is_stem(const ConvolutionShape& shape) {
  return shape.input[0] <= 4 && shape.output[0] >= 16 && shape.groups == 1 &&
         shape.dilation == Pair{1, 1};
}

std::unique_ptr<Convolution> stem_convolution(const ConvolutionShape& shape, Workspace& workspace) {
  return std::make_unique<StemConvolution>(shape, workspace);
}

}  // namespace temper::kernels::cpu
