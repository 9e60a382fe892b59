#include <temper/kernels/batch_norm.h>
#include <temper/kernels/cuda/epilogue.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels {
namespace {

int64_t pixels_of(const at::Tensor& maps) { return maps.numel() / maps.size(1); }
at::Tensor over_maps(const at::Tensor& by_channel) { return by_channel.view({-1, 1, 1}); }

/// 2 × channels × slabs. `gradient` may be undefined.
at::Tensor slab_sums(const at::Tensor& maps, const at::Tensor& gradient,
                     const cuda::Epilogue& activation) {
  return AT_DISPATCH_REDUCED_FLOATING_TYPES(maps.scalar_type(), "slab sums", [&] {
    using Body = bodies::SlabSums<scalar_t>;
    Body body{nullptr,
              elements<scalar_t>(maps),
              elements<scalar_t>(gradient),
              cuda::epilogue_body<scalar_t, false>(activation, {}),
              static_cast<int>(maps.size(1)),
              static_cast<int>(pixels_of(maps)),
              0};
    constexpr int kBlocksThatFillACard = 528;
    body.slabs = std::max(
        1, std::min(kBlocksThatFillACard / body.chunks(), body.pixels / (4 * Body::kLanes)));
    auto sums = at::empty({2, body.channels, body.slabs}, maps.options().dtype(at::kFloat));
    body.sums = elements<float>(sums);
    launch(body, maps.device(), int64_t{body.slabs} * body.chunks(), maps.numel() / body.slabs);
    return sums;
  });
}

bodies::JoinedSlabs joined_slabs(const at::Tensor& sums) {
  return {elements<float>(sums), sums.size(1), sums.size(2)};
}

/// The table of `bodies::Statistic`.
at::Tensor batch_statistics(const at::Tensor& maps, const BatchNormState& state) {
  const auto pixels = static_cast<double>(pixels_of(maps));
  const auto fused = [&](const TensorVector& given) {
    const auto sums = slab_sums(given[0], {}, {});
    const auto table = at::empty({bodies::kStatistics, maps.size(1)}, sums.options());
    launch(bodies::BatchStatistics{elements<float>(table), elements<float>(given[1]),
                                   elements<float>(given[2]), joined_slabs(sums),
                                   elements<float>(state.weight), elements<float>(state.bias),
                                   pixels, state.momentum, state.eps},
           maps.device(), maps.size(1), sums.size(2));
    return TensorVector{table, given[1], given[2]};
  };
  const auto by_definition = [&](const TensorVector& given) {
    const auto [variance, mean] = at::var_mean(given[0].to(at::kFloat), {0, 2, 3}, false);
    const auto inverse = (variance + state.eps).rsqrt();
    const auto scale = state.weight * inverse;
    return TensorVector{at::stack({mean, inverse, scale, state.bias - mean * scale}),
                        given[1].lerp_(mean, state.momentum),
                        given[2].lerp_(variance * pixels / (pixels - 1), state.momentum)};
  };
  return run_verified(c10::str("BatchNorm's statistics of ", maps.size(1), " channels"),
                      {maps, state.running_mean.data(), state.running_variance.data()}, fused,
                      by_definition)[0];
}

}  // namespace

bool BatchNormState::is_complete() const {
  return std::ranges::all_of(
      std::array{&weight, &bias, &running_mean, &running_variance}, [](const at::Tensor* values) {
        return values->defined() && values->scalar_type() == at::kFloat && values->is_contiguous();
      });
}

std::array<at::Tensor, 2> fold_batch_norm(const BatchNormState& state) {
  const auto fold = [&](const TensorVector& given) {
    const TensorVector folded{at::empty_like(given[0]), at::empty_like(given[0])};
    const auto floats = elements<float>;
    launch(bodies::FoldedStatistics{floats(folded[0]), floats(folded[1]), floats(given[0]),
                                    floats(given[1]), floats(given[2]), floats(given[3]),
                                    given[0].numel(), static_cast<float>(state.eps)},
           given[0].device(), 1, given[0].numel());
    return folded;
  };
  const auto folded =
      run_verified("BatchNorm's folding",
                   {state.running_mean, state.running_variance, state.weight, state.bias}, fold);
  return {folded[0], folded[1]};
}

bool suits_batch_norm(const at::Tensor& maps) {
  return maps.dim() == 4 && maps.element_size() == 2 && maps.numel() > maps.size(1) &&
         maps.numel() <= std::numeric_limits<int>::max() &&
         maps.is_contiguous(at::MemoryFormat::ChannelsLast) && cuda::is_aligned({}, maps);
}

Normalised batch_norm(const at::Tensor& maps, const BatchNormState& state,
                      const at::Tensor& residual, Activation activation) {
  const auto statistics = batch_statistics(maps, state);
  const auto results = cuda::apply_epilogue(maps,
                                            {.scale = statistics[bodies::kScale],
                                             .shift = statistics[bodies::kShift],
                                             .activation = activation,
                                             .added = residual,
                                             .keeps_local_grad = true},
                                            true);
  return {results.output, results.local_grad, statistics};
}

BatchNormGradients batch_norm_gradients(const at::Tensor& gradient, const at::Tensor& maps,
                                        const Normalised& forward, Activation activation,
                                        const at::Tensor& others, bool has_residual) {
  const auto& statistics = forward.statistics;
  const auto pixels = static_cast<double>(pixels_of(maps));
  const auto fused = [&](const TensorVector& given) {
    const cuda::Epilogue epilogue{.activation = activation,
                                  .added = others,
                                  .keeps_sum = has_residual,
                                  .local_grad = forward.local_grad};
    const auto sums =
        slab_sums(maps, given[0], {.activation = activation, .local_grad = forward.local_grad});
    const auto table = at::empty({bodies::kCoefficients, maps.size(1)}, sums.options());
    launch(bodies::GradientCoefficients{elements<float>(table), joined_slabs(sums),
                                        elements<float>(statistics), pixels},
           maps.device(), maps.size(1), sums.size(2));
    const auto results = cuda::room_for(epilogue, at::empty_like(maps));
    AT_DISPATCH_REDUCED_FLOATING_TYPES(maps.scalar_type(), "BatchNorm's gradient", [&] {
      launch(
          bodies::NormalisedGradient<scalar_t>{
              cuda::epilogue_body<scalar_t, false>(epilogue, results), elements<scalar_t>(maps),
              elements<scalar_t>(given[0]), elements<float>(statistics[bodies::kScale]),
              elements<float>(table), static_cast<uint32_t>(maps.size(1)), maps.numel()},
          maps.device(), bodies::rows_for(maps.numel()), bodies::kGroupsInRow * bodies::kGroup);
    });
    return TensorVector{results.output, table[bodies::kToWeight], table[bodies::kToBias],
                        results.sum};
  };
  const auto by_definition = [&](const TensorVector& given) {
    const auto wide =
        activation == Activation::silu ? forward.local_grad.to(at::kFloat) : forward.local_grad;
    auto grad = cuda::apply_epilogue(given[0].to(at::kFloat),
                                     {.activation = activation, .local_grad = wide}, false)
                    .output;
    const auto to_residual = has_residual ? grad.to(maps.dtype()) : at::Tensor();
    auto unit = (maps - over_maps(statistics[bodies::kMean]))
                    .mul_(over_maps(statistics[bodies::kInverseDeviation]));
    const auto to_bias = grad.sum({0, 2, 3});
    const auto to_weight = (grad * unit).sum({0, 2, 3});
    grad.sub_(unit.mul_(over_maps(to_weight / pixels)).add_(over_maps(to_bias / pixels)))
        .mul_(over_maps(statistics[bodies::kScale]));
    if (others.defined()) grad.add_(others);
    return TensorVector{grad.to(maps.dtype()), to_weight, to_bias, to_residual};
  };
  const auto found = run_verified(c10::str("BatchNorm's gradient of ", maps.size(1), " channels",
                                           activation == Activation::silu ? " through SiLU" : ""),
                                  {gradient}, fused, by_definition);
  return {found[0], found[1], found[2], found[3]};
}

}  // namespace temper::kernels
