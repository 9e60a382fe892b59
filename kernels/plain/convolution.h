#pragma once

#include <temper/kernels/layers.h>

#include <ATen/ATen.h>

namespace temper::kernels::plain {

/// ATen's convolution, which is cuDNN's on a GPU, on a channels-last copy of the weights.
class AtenConvolution : public Convolution {
 public:
  AtenConvolution(const ConvolutionShape& shape, const at::TensorOptions& options)
      : shape_(shape),
        weight_(at::empty(
            {shape.output[0], shape.input[0] / shape.groups, shape.kernel[0], shape.kernel[1]},
            options, kChannelsLast)) {
    // ATen pads both sides alike, so the rest is added beforehand.
    for (const size_t axis : {1, 0}) {
      padding_[axis] = std::min(shape.pad_before[axis], shape.pad_after[axis]);
      uneven_.push_back(shape.pad_before[axis] - padding_[axis]);
      uneven_.push_back(shape.pad_after[axis] - padding_[axis]);
    }
  }

  void load(const at::Tensor& weight, const at::Tensor& scale) override {
    weight_.copy_(scale.defined() ? weight * scale.view({-1, 1, 1, 1}) : weight);
  }

  at::Tensor forward(const at::Tensor& input) override {
    const bool even = shape_.pad_before == shape_.pad_after;
    return at::conv2d(even ? input : at::constant_pad_nd(input, uneven_), weight_, {},
                      shape_.stride, padding_, shape_.dilation, shape_.groups)
        .contiguous(kChannelsLast);
  }

  at::Tensor backward(const at::Tensor& gradient) override {
    const auto [channels, height, width] = shape_.input;
    // Only its sizes and layout are read.
    const auto input = at::empty({gradient.size(0), channels, height + uneven_[2] + uneven_[3],
                                  width + uneven_[0] + uneven_[1]},
                                 gradient.options(), kChannelsLast);
    const auto padded = std::get<0>(at::convolution_backward(
        gradient, input, weight_, std::nullopt, shape_.stride, padding_, shape_.dilation,
        /*transposed=*/false, {0, 0}, shape_.groups, {true, false, false}));
    return padded.narrow(2, uneven_[2], height)
        .narrow(3, uneven_[0], width)
        .contiguous(kChannelsLast);
  }

 protected:
  static constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

  ConvolutionShape shape_;
  at::Tensor weight_;
  Pair padding_{};
  std::vector<int64_t> uneven_;  // left, right, top, bottom
};

}  // namespace temper::kernels::plain
