#pragma once

#include <temper/attacks/threat.h>
#include <temper/tests/support/models.h>

namespace temper::test {

/// A linear model of two classes, whose nearest adversarial examples within [0, 1] are known.
struct LinearCase {
  /// The first logit less the second.
  at::Tensor weight = 2 * uniform(11, {48}, at::kDouble) - 1;
  at::Tensor bias = -weight.sum() / 2;
  /// A sixth of the values lie on a bound.
  at::Tensor images = (1.2 * uniform(12, {10, 48}, at::kDouble) - 0.1).clamp(0, 1);
  at::Tensor lead = images.mv(weight) + bias;
  nn::Classifier model = linear_model(at::stack({weight, 0 * weight}), at::stack({bias, 0 * bias}));
  nn::Batch batch{images.view({10, 3, 4, 4}), (lead < 0).to(at::kLong)};

  /// By bisection on the one number that the optimal change depends on in each norm.
  at::Tensor least_distance(const std::string& norm) const {
    const auto rooms = at::where(weight * lead.unsqueeze(1) > 0, images, 1 - images);
    const auto sizes = weight.abs().expand_as(rooms);
    // In L1 whole rooms are spent by the weight's size, and in L0 by their effect.
    const auto rank = (norm == "l0" ? sizes * rooms : sizes)
                          .argsort(/*stable=*/true, 1, /*descending=*/true)
                          .argsort(/*stable=*/true, 1, /*descending=*/false);
    const auto change = [&](const at::Tensor& level) {
      if (norm == "linf" || norm == "l2")
        return at::minimum(rooms, norm == "l2" ? level * sizes : level);
      return rooms * (level - rank).clamp(0, 1);
    };
    auto low = at::zeros_like(lead).unsqueeze(1);
    auto high = low + 1000;
    for (int bit = 0; bit < 70; ++bit) {
      const auto middle = (low + high) / 2;
      const auto crosses = (change(middle) * sizes).sum(1, true) >= lead.abs().unsqueeze(1);
      high = at::where(crosses, middle, high);
      low = at::where(crosses, low, middle);
    }
    return Threat::named(norm).ball().length(change(high)).squeeze(1);
  }
};

}  // namespace temper::test
