#include <temper/nn/fused/layer.h>
#include <temper/nn/fused/region.h>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

namespace temper::nn::fused {
namespace {

using kernels::TensorVector;

at::Tensor dense(const at::Tensor& maps) {
  return maps.defined() ? maps.contiguous(at::MemoryFormat::ChannelsLast) : maps;
}

at::Tensor pixel_by_pixel(const at::Tensor& maps) { return maps.permute({0, 2, 3, 1}); }
at::Tensor channel_by_channel(const at::Tensor& pixels) { return pixels.permute({0, 3, 1, 2}); }

bool averages_whole_maps(const kernels::ConvolutionShape& shape) {
  return shape.kernel == kernels::Pair{shape.input[1], shape.input[2]} &&
         shape.pad_before == kernels::Pair{0, 0};
}

at::Tensor forward_region(const Layer& layer, TensorVector operands, Saved* saved) {
  const Autocast mixed(operands[0].device(), layer.region_precision);
  const at::AutoGradMode with_grad(saved != nullptr);
  for (auto& operand : operands) operand = operand.detach().requires_grad_(saved != nullptr);
  const auto output =
      layer.region->run(operands, layer.weights, *layer.backend).to(operands[0].dtype());
  if (saved) *saved = {output, operands};
  return output.detach();
}

at::Tensor forward_in_any_layout(const Layer& layer, const TensorVector& operands, Saved& saved) {
  const auto& input = operands[0];
  const auto& shape = layer.form.shape;
  switch (layer.form.op) {
    case Op::linear:
      return from_rows(as_rows(input).mm(layer.weights[0].t()), shape.output);
    case Op::max_pool: {
      at::Tensor largest;
      std::tie(largest, saved.kept) =
          at::max_pool2d_with_indices(input, shape.kernel, shape.stride, shape.pad_before,
                                      shape.dilation, layer.form.ceil_mode);
      return largest;
    }
    case Op::concatenation:
      return channel_by_channel(at::cat({pixel_by_pixel(input), pixel_by_pixel(operands[1])}, 3));
    case Op::layer_norm:
      return layer.backend->layer_norm(input, layer.form.eps, saved.operands);
    case Op::statistics: {
      // Sums around a value of the maps lose less to rounding than sums around zero.
      const auto pivot = as_rows(input)[0].slice(0, 0, input.size(1));
      const auto [offset, square] = layer.backend->moments(input, pivot, input, pivot);
      const auto variance = (square - offset.square()).clamp_min(0);
      saved = {at::stack({pivot + offset, (variance + layer.form.eps).rsqrt()}), {input}};
      return input;
    }
    case Op::lengths:
      saved = {layer.backend->sum_of_products(input, input).sqrt(), {input}};
      return saved.kept.to(input.dtype());
    case Op::gate:
      saved = {
          layer.scaled ? at::addcmul(layer.weights[1], operands[1], layer.weights[0]) : operands[1],
          {input}};
      return layer.backend->gated(input, saved.kept, {});
    default:
      return at::avg_pool2d(input, shape.kernel, shape.stride, shape.pad_before);
  }
}

at::Tensor backward_pool(const Form& form, const at::Tensor& gradient,
                         const at::Tensor& positions) {
  const auto& shape = form.shape;
  // Only its sizes and layout are read.
  auto input = at::empty(batch_of(gradient.size(0), shape.input), gradient.options(),
                         at::MemoryFormat::ChannelsLast);
  if (form.op == Op::max_pool) {
    return at::max_pool2d_with_indices_backward(gradient, input, shape.kernel, shape.stride,
                                                shape.pad_before, shape.dilation, form.ceil_mode,
                                                positions);
  }
  if (averages_whole_maps(shape))
    return input.copy_(gradient / (shape.kernel[0] * shape.kernel[1]));
  return at::avg_pool2d_backward(gradient, input, shape.kernel, shape.stride, shape.pad_before,
                                 false, true, std::nullopt);
}

TensorVector backward_in_any_layout(const Layer& layer, const at::Tensor& gradient,
                                    const Saved& saved) {
  const auto& shape = layer.form.shape;
  switch (layer.form.op) {
    case Op::convolution:
      return {layer.convolution->backward(gradient)};
    case Op::linear:
      return {from_rows(as_rows(gradient).mm(layer.weights[0]), shape.input)};
    case Op::concatenation:
      return gradient.split_with_sizes({shape.input[0], shape.output[0] - shape.input[0]}, 1);
    case Op::gate: {
      const auto to_gate =
          layer.backend->sum_of_products(gradient, saved.operands[0]).to(gradient.dtype());
      return {layer.backend->gated(gradient, saved.kept, {}),
              layer.scaled ? to_gate * layer.weights[0] : to_gate};
    }
    case Op::statistics: {
      // The means and variances take away the gradient's own mean, and its part along the input.
      const auto [mean, inverse] = std::pair(saved.kept[0], saved.kept[1]);
      const auto [offset, product] =
          layer.backend->moments(gradient, at::zeros_like(mean), saved.operands[0], mean);
      const auto slope = -product * inverse.square();
      layer.pointwise->load(slope, -offset - slope * mean);
      return {layer.pointwise->forward(saved.operands[0], gradient, nullptr)};
    }
    case Op::region:
      if (!saved.kept.requires_grad()) return {};
      return torch::autograd::grad({saved.kept}, saved.operands, {gradient}, /*retain_graph=*/true,
                                   false, /*allow_unused=*/true);
    default:
      return {backward_pool(layer.form, gradient, saved.kept)};
  }
}

}  // namespace

at::Tensor as_rows(const at::Tensor& maps) { return pixel_by_pixel(maps).flatten(1); }

at::Tensor from_rows(const at::Tensor& rows, const kernels::Extent& extent) {
  return channel_by_channel(rows.view({rows.size(0), extent[1], extent[2], extent[0]}));
}

void Layer::load(const Node& node, const at::TensorOptions& stored, bool in_place) {
  TensorVector given;
  if (node.op == Op::convolution) convolution->load(node.weight, node.scale);
  if (node.op == Op::pointwise) pointwise->load(node.scale, node.shift);
  if (normalises) given = {node.scale, node.shift};
  if (node.op == Op::linear) {
    // The model flattened channels first; here they come last.
    const auto weight = scaled ? node.weight * node.scale.unsqueeze(1) : node.weight;
    given = {as_rows(weight.reshape(batch_of(weight.size(0), node.shape.input))).to(stored)};
  }
  if (node.op == Op::gate && scaled)
    given = {node.scale.to(stored).view({-1, 1, 1}), node.shift.to(stored).view({-1, 1, 1})};
  region = node.region;
  if (region) given = region->constants();
  weights.resize(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (!in_place || (given[i].dim() == 0 && given[i].is_cpu())) {
      weights[i] = given[i];
    } else {
      weights[i] = weights[i].defined() ? weights[i].copy_(given[i]) : given[i].clone();
    }
  }
}

void Layer::use_statistics(const Saved& statistics) const {
  const auto scale = weights[0] * statistics.kept[1];
  pointwise->load(scale, weights[1] - scale * statistics.kept[0]);
}

at::Tensor Layer::forward(const TensorVector& operands, Saved* saved) const {
  if (form.op == Op::convolution) return convolution->forward(operands[0]);
  if (form.op == Op::pointwise)
    return pointwise->forward(operands[0], operands.size() > 1 ? operands[1] : at::Tensor(),
                              saved ? &saved->kept : nullptr);
  if (form.op == Op::region) return dense(forward_region(*this, operands, saved));
  Saved unused;
  return dense(forward_in_any_layout(*this, operands, saved ? *saved : unused));
}

at::Tensor Layer::backward_onto(const at::Tensor& others, const at::Tensor& gradient,
                                const Saved& saved) const {
  if (form.op == Op::layer_norm)
    return dense(backend->layer_norm_backward(gradient, saved.operands, others));
  const auto slopes = (gradient / saved.kept).where(saved.kept > 0, 0).to(gradient.dtype());
  return dense(backend->gated(saved.operands[0], slopes, others));
}

TensorVector Layer::backward(const at::Tensor& gradient, const Saved& saved) const {
  auto gradients = backward_in_any_layout(*this, gradient, saved);
  std::ranges::transform(gradients, gradients.begin(), dense);
  return gradients;
}

}  // namespace temper::nn::fused
