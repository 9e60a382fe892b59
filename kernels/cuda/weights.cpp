#include <temper/kernels/cuda/weights.h>
#include <temper/kernels/hopper/tiling.h>
#include <temper/kernels/launch.h>
#include <temper/kernels/plain/convolution.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels::cuda {

void Weights::load(const at::Tensor& weight, const at::Tensor& scale) {
  weight_ = weight.detach();
  scale_ = scale;
  for (size_t i = 0; i < copies_.size(); ++i) {
    if (copies_[i].defined()) write(static_cast<Layout>(i));
  }
}

const at::Tensor& Weights::in(Layout layout) {
  const auto& copy = copies_[static_cast<size_t>(layout)];
  if (!copy.defined()) write(layout);
  return copy;
}

void Weights::write(Layout layout) {
  auto& copy = copies_[static_cast<size_t>(layout)];
  if (layout >= Layout::packed) return pack(copy, layout == Layout::packed_transposed);
  if (!copy.defined()) {
    copy = plain::empty_weight(shape_, options_);
    if (layout == Layout::channels_first) copy = at::empty(copy.sizes(), options_);
    if (copy.size(1) > weight_.size(1)) copy.zero_();
  }
  auto given = copy.narrow(1, 0, weight_.size(1));
  scale_.defined() ? at::mul_out(given, weight_, scale_.view({-1, 1, 1, 1})) : given.copy_(weight_);
}

void Weights::pack(at::Tensor& packed, bool transposed) const {
  const auto type = options_.dtype().toScalarType();
  const auto size = [&](int axis) { return static_cast<int>(weight_.size(axis)); };
  const int outputs = transposed ? 1 : 0;
  const auto pack_into_last = [&](const TensorVector& given) {
    const auto& weight = given[0];
    auto target = given[2];
    AT_DISPATCH_REDUCED_FLOATING_TYPES(type, "pack", [&] {
      using Body = bodies::PackWeights<scalar_t>;
      Body body{
          nullptr,
          weight.const_data_ptr<float>(),
          elements<float>(given[1]),
          transposed,
          size(outputs),
          size(1 - outputs),
          size(2),
          size(3),
          {weight.stride(outputs), weight.stride(1 - outputs), weight.stride(2), weight.stride(3)}};
      const int64_t lines = int64_t{body.blocks()} * Body::kLinesInBlock;
      // A tile that reaches beyond the last channel copies lines whose products are never stored.
      if (!target.defined()) {
        target =
            at::empty({lines + hopper::kWidestTile, Body::kChunk}, weight.options().dtype(type));
        target.slice(0, lines).zero_();
      }
      body.packed = elements<scalar_t>(target);
      launch(body, target.device(), body.blocks(), int64_t{Body::kLinesInBlock} * Body::kChunk);
    });
    return TensorVector{target};
  };
  const auto scale = scale_.defined() ? scale_.to(at::kFloat).contiguous() : scale_;
  const auto result = run_verified(
      c10::str("the packing of ", transposed ? "transposed " : "", "weights in ", type),
      {weight_.to(at::kFloat), scale, packed}, pack_into_last)[0];
  packed = packed.defined() ? packed.copy_(result) : result;  // nothing is copied onto itself
}

}  // namespace temper::kernels::cuda
