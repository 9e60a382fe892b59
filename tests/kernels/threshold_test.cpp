#include <temper/kernels/threshold.h>
#include <temper/tests/support/models.h>

namespace temper::test {

TEST_CASE("the thresholds' kernels equal their definitions, with ties, zeros and any total",
          "[kernels][gpu]") {
  const int64_t width = GENERATE(1, 7, 1500);
  const Notices notices;
  auto keys = (uniform(1, {8, width}, at::kDouble) - 0.2).clamp_min(0).pow(5);
  keys[0].zero_();
  keys[1].copy_((keys[1] * 50).round());
  const auto weights = uniform(2, {8, width}, at::kDouble);
  auto counts = (uniform(3, {8, 1}, at::kDouble) * width).ceil();
  counts[2].zero_();
  counts[3].fill_(width + 1);
  CAPTURE(width);
  for (const auto type : {at::kFloat, at::kDouble}) {
    CHECK(kernels::top_threshold(keys.to(type), counts)
              .equal(kernels::plain::top_threshold(keys.to(type), counts, {})));
  }
  CHECK(kernels::top_threshold(keys, counts / 3, weights)
            .equal(kernels::plain::top_threshold(keys, counts / 3, weights)));
  const auto [rooms, totals] = std::pair(weights / 10, counts / 100);
  const auto left = [&](const at::Tensor& amount) {
    return at::minimum((keys - amount).clamp_min(0), rooms);
  };
  const auto ours = left(kernels::shrinkage(keys, rooms, totals));
  CHECK(largest_difference(ours, left(kernels::plain::shrinkage(keys, rooms, totals))) < 1e-8);
  CHECK((ours.sum(1, true) <= totals + 1e-12).all().item<bool>());
  CHECK(notices.text().empty());
}

}  // namespace temper::test
