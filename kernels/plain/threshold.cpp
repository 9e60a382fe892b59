#include <temper/kernels/threshold.h>

#include <ATen/ATen.h>

namespace temper::kernels::plain {

at::Tensor top_threshold(const at::Tensor& keys, const at::Tensor& totals,
                         const at::Tensor& weights) {
  const auto [falling, order] = keys.sort(1, /*descending=*/true);
  const auto reached =
      (weights.defined() ? weights.gather(1, order) : at::ones_like(keys)).cumsum(1);
  return falling.where(reached >= totals, 0).amax(1, true);
}

at::Tensor shrinkage(const at::Tensor& sizes, const at::Tensor& rooms, const at::Tensor& totals) {
  const auto suffices = [&](const at::Tensor& amount) {
    return at::minimum((sizes - amount).clamp_min(0), rooms).sum(1, true) <= totals;
  };
  auto low = at::zeros_like(totals);
  auto high = at::where(suffices(low), low, sizes.amax(1, true));
  for (int bit = 0; bit < std::numeric_limits<double>::digits; ++bit) {
    const auto middle = (low + high) / 2;
    const auto enough = suffices(middle);
    high = at::where(enough, middle, high);
    low = at::where(enough, low, middle);
  }
  return high;
}

}  // namespace temper::kernels::plain
