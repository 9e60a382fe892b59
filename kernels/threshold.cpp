#include <temper/kernels/launch.h>
#include <temper/kernels/threshold.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels {
namespace {

/// The usual number of passes over a row, by which `launch` weighs the row's work.
constexpr int64_t kUsualPasses = 10;

TensorVector dense_in(at::ScalarType type, TensorVector tensors) {
  for (auto& tensor : tensors) tensor = tensor.defined() ? tensor.to(type).contiguous() : tensor;
  return tensors;
}

}  // namespace

at::Tensor top_threshold(const at::Tensor& keys, const at::Tensor& totals,
                         const at::Tensor& weights) {
  const auto type = at::promote_types(keys.scalar_type(), at::kFloat);
  const auto fused = [&](const TensorVector& given) {
    const auto found = at::empty_like(given[1]);
    AT_DISPATCH_FLOATING_TYPES(type, "top_threshold", [&] {
      const auto real = elements<scalar_t>;
      launch(bodies::TopThreshold<scalar_t>{real(found), real(given[0]), real(given[2]),
                                            real(given[1]), keys.size(1)},
             keys.device(), keys.size(0), kUsualPasses * keys.size(1));
    });
    return TensorVector{found};
  };
  return run_verified(weights.defined() ? "the weighted threshold" : "the k-th largest",
                      dense_in(type, {keys, totals, weights}), fused,
                      [](const TensorVector& given) {
                        return TensorVector{plain::top_threshold(given[0], given[1], given[2])};
                      })[0];
}

at::Tensor shrinkage(const at::Tensor& sizes, const at::Tensor& rooms, const at::Tensor& totals) {
  // For a point on the sphere the amount is only rounding. So the self-check gets what is left of
  // the largest size, whose error is that of the projected point.
  at::Tensor amount;
  const auto left_of_largest = [&](const TensorVector& given) {
    return TensorVector{given[0].amax(1, true) - amount};
  };
  const auto fused = [&](const TensorVector& given) {
    amount = at::empty_like(given[2]);
    const auto real = elements<double>;
    launch(bodies::Shrinkage{real(amount), real(given[0]), real(given[1]), real(given[2]),
                             sizes.size(1)},
           sizes.device(), sizes.size(0), kUsualPasses * sizes.size(1));
    return sizes.is_cpu() ? TensorVector() : left_of_largest(given);
  };
  run_verified("the L1 projection", dense_in(at::kDouble, {sizes, rooms, totals}), fused,
               [&](const TensorVector& given) {
                 amount = plain::shrinkage(given[0], given[1], given[2]);
                 return left_of_largest(given);
               });
  return amount;
}

}  // namespace temper::kernels
