#include <temper/kernels/plain/convolution.h>

#include <ATen/ATen.h>

namespace temper::kernels::plain {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

/// ATen pads both sides alike, so the rest is added beforehand.
struct Padding {
  explicit Padding(const ConvolutionShape& shape) : is_even(shape.pad_before == shape.pad_after) {
    for (const size_t axis : {1, 0}) {
      even[axis] = std::min(shape.pad_before[axis], shape.pad_after[axis]);
      rest.push_back(shape.pad_before[axis] - even[axis]);
      rest.push_back(shape.pad_after[axis] - even[axis]);
    }
  }

  at::Tensor add_rest(const at::Tensor& maps) const {
    return is_even ? maps : at::constant_pad_nd(maps, rest);
  }

  bool is_even;
  Pair even{};
  std::vector<int64_t> rest;  // left, right, top, bottom
};

}  // namespace

at::Tensor convolve(const ConvolutionShape& shape, const at::Tensor& input,
                    const at::Tensor& weight) {
  const Padding padding(shape);
  return at::conv2d(padding.add_rest(input), weight, {}, shape.stride, padding.even, shape.dilation,
                    shape.groups)
      .contiguous(kChannelsLast);
}

at::Tensor input_gradient(const ConvolutionShape& shape, const at::Tensor& gradient,
                          const at::Tensor& weight, at::MemoryFormat layout) {
  const Padding padding(shape);
  const auto& rest = padding.rest;
  const auto [channels, height, width] = shape.input;
  // Only its sizes and layout are read.
  const auto input =
      at::empty({gradient.size(0), channels, height + rest[2] + rest[3], width + rest[0] + rest[1]},
                gradient.options(), layout);
  const auto padded = std::get<0>(at::convolution_backward(
      gradient, input, weight, std::nullopt, shape.stride, padding.even, shape.dilation,
      /*transposed=*/false, {0, 0}, shape.groups, {true, false, false}));
  return padded.narrow(2, rest[2], height).narrow(3, rest[0], width).contiguous(kChannelsLast);
}

at::Tensor weight_gradient(const ConvolutionShape& shape, const at::Tensor& gradient,
                           const at::Tensor& input) {
  const Padding padding(shape);
  return std::get<1>(at::convolution_backward(gradient, padding.add_rest(input),
                                              empty_weight(shape, input.options()), std::nullopt,
                                              shape.stride, padding.even, shape.dilation, false,
                                              {0, 0}, shape.groups, {false, true, false}))
      .contiguous(kChannelsLast);
}

at::Tensor empty_maps(int64_t samples, const Extent& extent, const at::TensorOptions& options) {
  return at::empty({samples, extent[0], extent[1], extent[2]}, options, kChannelsLast);
}

at::Tensor empty_weight(const ConvolutionShape& shape, const at::TensorOptions& options) {
  return empty_maps(shape.output[0],
                    {shape.input[0] / shape.groups, shape.kernel[0], shape.kernel[1]}, options);
}

}  // namespace temper::kernels::plain
