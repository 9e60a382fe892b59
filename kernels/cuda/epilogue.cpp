#include <temper/kernels/cuda/epilogue.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels::cuda {
namespace {

template <class Stored, bool kForward>
void launch_pointwise(const at::Tensor& maps, const Epilogue& epilogue,
                      const EpilogueResults& results) {
  const auto start = [&]<bool kWhole>() {
    launch(
        bodies::Pointwise<Stored, kForward, kWhole>{
            epilogue_body<Stored, kForward>(epilogue, results), elements<Stored>(maps),
            static_cast<uint32_t>(maps.size(1)), maps.numel()},
        maps.device(), bodies::rows_for(maps.numel()), bodies::kGroupsInRow * bodies::kGroup);
  };
  is_aligned(epilogue, maps) ? start.template operator()<true>()
                             : start.template operator()<false>();
}

EpilogueResults epilogue_by_kernel(const at::Tensor& maps, const Epilogue& epilogue, bool forward) {
  const auto results =
      room_for(epilogue, at::empty(maps.sizes(), maps.options(), at::MemoryFormat::ChannelsLast));
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, maps.scalar_type(), "pointwise", [&] {
    forward ? launch_pointwise<scalar_t, true>(maps, epilogue, results)
            : launch_pointwise<scalar_t, false>(maps, epilogue, results);
  });
  // The bits beyond the last element are arbitrary, and would fail the self-check.
  if (const int64_t used = maps.numel() % bodies::kGroup; used > 0 && is_mask(results.local_grad))
    results.local_grad[-1].bitwise_and_((1 << used) - 1);
  return results;
}

at::Tensor places_in_byte(const at::Tensor& like) {
  return at::arange(bodies::kGroup, like.options().dtype(at::kByte));
}

/// A bit for each element, in the order of channels-last memory.
at::Tensor as_mask(const at::Tensor& open) {
  const auto flat = open.permute({0, 2, 3, 1}).flatten().to(at::kByte);
  const auto bits = at::constant_pad_nd(flat, {0, -flat.numel() & (bodies::kGroup - 1)});
  return bits.view({-1, bodies::kGroup})
      .bitwise_left_shift(places_in_byte(open))
      .sum(1, false, at::kByte);
}

at::Tensor from_mask(const at::Tensor& mask, const at::Tensor& maps) {
  const auto bits = mask.unsqueeze(1).bitwise_right_shift(places_in_byte(mask)).bitwise_and(1);
  return bits.to(at::kBool).as_strided(maps.sizes(),
                                       c10::get_channels_last_strides_2d(maps.sizes()));
}

at::Tensor through_activation(const at::Tensor& gradient, const Epilogue& epilogue) {
  if (epilogue.activation == Activation::none) return gradient;
  const auto& kept = epilogue.local_grad;
  if (epilogue.activation == Activation::silu)
    return at::silu_backward(gradient, kept.to(gradient.dtype()));
  return gradient.where(is_mask(kept) ? from_mask(kept, gradient) : ~(kept <= 0), 0);
}

EpilogueResults epilogue_by_definition(const at::Tensor& maps, const Epilogue& epilogue,
                                       bool forward) {
  const auto by_channel = [](const at::Tensor& values) { return values.view({-1, 1, 1}); };
  const auto stored = [&](const at::Tensor& values) {
    return values.to(maps.dtype()).contiguous(at::MemoryFormat::ChannelsLast);
  };
  EpilogueResults results;
  auto value = maps.to(at::promote_types(maps.scalar_type(), at::kFloat));
  if (forward && epilogue.bias.defined()) value = value + by_channel(epilogue.bias);
  if (epilogue.added.defined() && epilogue.added_before) value = value + epilogue.added;
  if (epilogue.keeps_sum) results.sum = stored(value);
  if (!forward) value = through_activation(value, epilogue);
  if (epilogue.scale.defined()) value = value * by_channel(epilogue.scale);
  if (forward && epilogue.shift.defined()) value = value + by_channel(epilogue.shift);
  if (epilogue.added.defined() && !epilogue.added_before) value = value + epilogue.added;
  if (forward && epilogue.activation != Activation::none) {
    const bool relu = epilogue.activation == Activation::relu;
    if (epilogue.keeps_local_grad)
      results.local_grad = relu ? as_mask(~(value <= 0)) : stored(value);
    value = relu ? value.relu() : at::silu(value);
  }
  results.output = stored(value);
  return results;
}

}  // namespace

std::string Epilogue::words(const at::Tensor& maps) const {
  std::string text;
  for (const auto& [present, word] : {std::pair{bias.defined(), " bias"},
                                      {added.defined() && added_before, " add"},
                                      {keeps_sum, " keep"},
                                      {scale.defined(), " scale"},
                                      {shift.defined(), " shift"},
                                      {added.defined() && !added_before, " plus"},
                                      {activation == Activation::relu, " relu"},
                                      {activation == Activation::silu, " silu"},
                                      {keeps_local_grad, " local gradient"},
                                      {is_mask(local_grad), " mask"},
                                      {!is_aligned(*this, maps), " ragged"}}) {
    if (present) text += word;
  }
  return text;
}

EpilogueResults room_for(const Epilogue& epilogue, const at::Tensor& output) {
  EpilogueResults results{output};
  if (epilogue.keeps_sum) results.sum = at::empty_like(output);
  if (epilogue.keeps_local_grad && epilogue.activation == Activation::silu)
    results.local_grad = at::empty_like(output);
  if (epilogue.keeps_local_grad && epilogue.activation == Activation::relu) {
    results.local_grad = at::empty({(output.numel() + bodies::kGroup - 1) / bodies::kGroup},
                                   output.options().dtype(at::kByte));
  }
  return results;
}

bool is_aligned(const Epilogue& epilogue, const at::Tensor& maps) {
  const auto fits = [](const at::Tensor* tensor) {
    return !tensor->defined() || bodies::WholeGroups::fits(tensor->const_data_ptr());
  };
  return maps.size(1) % bodies::kGroup == 0 &&
         std::ranges::all_of(std::array{&maps, &epilogue.bias, &epilogue.scale, &epilogue.shift,
                                        &epilogue.added, &epilogue.local_grad},
                             fits);
}

EpilogueResults apply_epilogue(const at::Tensor& maps, const Epilogue& epilogue, bool forward) {
  if (epilogue.does_nothing()) return {maps, epilogue.keeps_sum ? maps : at::Tensor()};
  TORCH_CHECK(maps.is_contiguous(at::MemoryFormat::ChannelsLast) &&
              maps.numel() / bodies::kGroup < std::numeric_limits<uint32_t>::max());
  // On the maps themselves, since a copy may be aligned otherwise and take another kernel.
  const auto by = [&](decltype(&epilogue_by_kernel) way) {
    return [&, way](const TensorVector& /*copies*/) {
      const auto [output, sum, local_grad] = way(maps, epilogue, forward);
      return TensorVector{output, sum, local_grad};
    };
  };
  const auto results =
      run_verified(c10::str("the pointwise kernel (", forward ? "forward" : "backward",
                            epilogue.words(maps), ")"),
                   {maps}, by(epilogue_by_kernel), by(epilogue_by_definition));
  return {results[0], results[1], results[2]};
}

}  // namespace temper::kernels::cuda
