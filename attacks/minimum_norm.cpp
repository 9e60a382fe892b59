#include <temper/attacks/minimum_norm.h>

#include <ATen/ATen.h>

#include <numbers>

namespace temper::attacks {
namespace {

/// Whether the goal is met by more than this share of the logits' size. A class that a mask has
/// shut out lies far below the others, and does not count for that size.
at::Tensor leads_by(double share, const at::Tensor& logits, const nn::Batch& batch) {
  const auto size = logits.abs().amax(1).minimum(10 * logits.amax(1).abs().clamp_min(1));
  return Margin{}(logits, batch, {}) > share * size;
}

}  // namespace

NearestExample NearestExample::none(const at::Tensor& clean) {
  const auto far = at::full({clean.size(0), 1}, HUGE_VAL, clean.options());
  return {clean, far, clean, far};
}

void NearestExample::record(const at::Tensor& points, const at::Tensor& distance,
                            const at::Tensor& adversarial, const at::Tensor& logits,
                            const nn::Batch& batch) {
  const auto keep = [&](const at::Tensor& counts, at::Tensor& kept, at::Tensor& least) {
    const auto nearer = counts & (distance < least);
    kept = at::where(by_sample(nearer, points), points, kept);
    least = at::where(nearer, distance, least);
  };
  constexpr double kBeyondBfloat16 = 0.02;
  keep(adversarial, nearest, nearest_distance);
  keep(adversarial & leads_by(kBeyondBfloat16, logits, batch).unsqueeze(1), clear, clear_distance);
}

at::Tensor NearestExample::confirmed(const nn::Batch& batch, const Threat& threat,
                                     const AttackedModel& model, bool may_move) const {
  const auto& clean = batch.images;
  // The verdict comes from another batch, which rounds otherwise.
  const double rounding = clean.scalar_type() == at::kDouble ? 1e-13 : 1e-5;
  auto points = nearest.clone();
  auto rows = rows_where(nearest_distance.squeeze(1).isfinite());
  const auto attempt = [&](const at::Tensor& from, double stretch) {
    if (rows.numel() == 0 || (stretch > 0 && !may_move)) return;
    const auto some = batch.select(rows);
    const auto start = from.index_select(0, rows);
    const auto tried = (start + stretch * (start - some.images)).clamp(0, 1);
    const auto logits = model.plain_logits(tried);
    const auto holds =
        goal_met(logits, some) & (leads_by(rounding, logits, some) | logits.isnan().any(1));
    points.index_put_({rows.index({holds})}, tried.index({holds}));
    rows = rows.index({~holds});
  };
  for (const double stretch : {0.0, 1e-4, 1e-3, 1e-2}) attempt(nearest, stretch);
  attempt(clear, 0);
  for (const double stretch : {0.1, 1.0, 10.0, 1000.0}) attempt(nearest, stretch);
  const auto allowed = threat.within(batch);
  if (!threat.is_bounded() && !batch.radii.defined()) return points;
  return at::where(by_sample(allowed.allows(clean, points), points), points,
                   allowed.project(clean, points));
}

at::Tensor on_cosine(double first, double last, const at::Tensor& step, int64_t steps,
                     at::ScalarType type) {
  const auto angle = step.to(at::kDouble) * (std::numbers::pi / static_cast<double>(steps));
  return (last + (first - last) / 2 * (1 + angle.cos())).to(type).unsqueeze(1);
}

std::pair<at::Tensor, at::Tensor> unit_gradient(const at::Tensor& gradient) {
  const auto rows = gradient.flatten(1);
  // The squares of a confident sample's gradient would vanish.
  const auto scaled = rows / rows.abs().amax(1, true);
  const auto length = scaled.norm(2, {1}, true);
  return {(scaled / length).nan_to_num_(0), length.isnan().squeeze(1)};
}

at::Tensor adam_direction(const at::Tensor& gradient, at::Tensor& mean, at::Tensor& mean_square,
                          const at::Tensor& step) {
  const auto average = [&](at::Tensor& kept, const at::Tensor& value, double beta) {
    kept = kept.lerp(value, 1 - beta);
    return kept / (1 - at::pow(beta, (step + 1).to(at::kDouble))).to(kept.dtype()).view({-1, 1});
  };
  return average(mean, gradient, 0.9)
      .div_(average(mean_square, gradient.square(), 0.999).sqrt_().add_(1e-8));
}

void visit_minimum_norm(Fields& field, int64_t& steps, bool& stop_at_success, bool& fast_path,
                        const char* what_steps_are) {
  field("steps", steps, what_steps_are).at_least(1).at_most(1e7);
  field("stop_at_success", stop_at_success,
        "stop at the first adversarial example within a given epsilon");
  visit_access(field, fast_path, nullptr);
}

}  // namespace temper::attacks
