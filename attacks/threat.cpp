#include <temper/attacks/threat.h>
#include <temper/core/error.h>
#include <temper/core/text.h>

#include <ATen/ATen.h>

namespace temper {
namespace {

[[noreturn]] void refuse_pixel_levels(double eps) {
  refuse("eps ", eps, " covers every image, since pixels lie in [0, 1]; did you mean \"", eps,
         "/255\"?");
}

}  // namespace

Threat::Threat(std::shared_ptr<const NormBall> ball, double eps)
    : ball_(std::move(ball)), norm_name_(plain_name(ball_->name())), eps_(eps) {
  if (!std::isfinite(eps) || eps < 0) refuse("eps is ", eps, ", but must be finite and at least 0");
  if (ball_->bounds_each_pixel() && eps >= 1) refuse_pixel_levels(eps);
}

Threat Threat::named(const std::string& norm, std::optional<double> eps) {
  const auto ball = norms().find(norm).build();
  Threat threat(ball, eps.value_or(ball->usual_eps()));
  threat.norm_name_ = plain_name(norm);
  return threat;
}

Threat Threat::with_eps(double eps) const {
  Threat threat(ball_, eps);
  threat.norm_name_ = norm_name_;
  return threat;
}

Threat Threat::without_bound() const {
  auto threat = *this;
  threat.eps_ = HUGE_VAL;
  return threat;
}

double Threat::order(const char* user, std::initializer_list<double> among) const {
  const auto own = ball_->order();
  if (own && std::ranges::count(among, *own) > 0) return *own;
  refuse(user, " is not defined for the ", ball_->name(), " norm");
}

std::string Threat::text() const {
  return ball_->name() + " " + (is_bounded() ? number_text(eps_) : "without a bound");
}

Threat Threat::within(const nn::Batch& batch) const {
  Threat narrowed = *this;
  const auto device = batch.images.device();
  if (batch.radii.defined()) {
    // Epsilon in float32 may lie just above epsilon.
    const auto radii = batch.radii.to(device, at::kDouble);
    narrowed.radii_ = radii.where(radii > eps_ * (1 + 1e-6), radii.clamp_max(eps_));
  }
  if (batch.mask.defined()) narrowed.mask_ = batch.mask.to(device, at::kBool);
  return narrowed;
}

at::Tensor Threat::radii(const at::Tensor& clean) const {
  return radii_.defined() ? radii_
                          : at::full({clean.size(0)}, eps_, clean.options().dtype(at::kDouble));
}

at::Tensor Threat::masked(const at::Tensor& values, const at::Tensor& otherwise) const {
  return mask_.defined() ? at::where(mask_, values, otherwise) : values;
}

at::Tensor Threat::radius_column(const at::Tensor& clean) const {
  return radii_.defined() ? radii_.to(clean.dtype()).unsqueeze(1)
                          : at::full({clean.size(0), 1}, eps_, clean.options());
}

at::Tensor Threat::masked_rows(const at::Tensor& values) const {
  return masked(values, at::scalar_tensor(0, values.dtype())).flatten(1);
}

double Threat::diameter(int64_t values) const {
  return ball_->length(at::ones({1, values}, at::kDouble)).item<double>();
}

void Threat::check_fits(int64_t values) const {
  if (is_bounded() && eps_ > 1 && eps_ > diameter(values)) refuse_pixel_levels(eps_);
}

at::Tensor Threat::distance(const at::Tensor& clean, const at::Tensor& points) const {
  return ball_->length((points.to(at::kDouble) - clean).flatten(1)).squeeze(1);
}

at::Tensor Threat::allows(const at::Tensor& clean, const at::Tensor& points) const {
  // Each pixel may be off by one rounding of a value below 1.
  const double slack = (points.scalar_type() == at::kDouble ? 0x1p-50 : 0x1p-23) *
                       diameter(c10::multiply_integers(points.sizes().slice(1)));
  // Clean values a rounding outside [0, 1] are accepted, and count as the bound itself.
  const auto untouched = points == clean;
  const auto in_range = masked(((points >= 0) & (points <= 1)) | untouched, untouched);
  const auto moved = at::minimum(distance(clean, points), distance(clean.clamp(0, 1), points));
  return (moved <= radii(clean) + slack) & in_range.flatten(1).all(1);
}

kernels::StepResult Threat::step(const at::Tensor& clean, const at::Tensor& points,
                                 const at::Tensor& gradient, double size) const {
  const auto from = masked(points, clean);
  const auto rows = masked_rows(gradient);
  kernels::StepResult next;
  if (const auto norm = ball_->kernel()) {
    next = kernels::step(from, rows.view(from.sizes()), clean, {*norm, eps_, size, radii_});
  } else {
    const auto radii = radius_column(clean);
    auto moved = from.flatten(1);
    if (size != 0 && eps_ > 0)
      moved = moved + size / eps_ * radii * ball_->ascent(rows, moved, radii);
    next = {ball_->project_in_box(clean.flatten(1), moved, radii).view(from.sizes()),
            kernels::is_bad_gradient(rows)};
  }
  next.point = masked(next.point, clean);
  return next;
}

at::Tensor Threat::project(const at::Tensor& clean, const at::Tensor& points) const {
  return step(clean, points, /*gradient=*/clean, /*size=*/0).point;
}

at::Tensor Threat::random_point(const at::Tensor& clean, kernels::RngKey rng,
                                const at::Tensor& samples) const {
  const auto direction =
      ball_->random_direction(clean.flatten(1), rng, samples).view(clean.sizes());
  const auto offset =
      ball_->random_offset(masked_rows(direction), radius_column(clean), rng, samples);
  return project(clean, clean + offset.view(clean.sizes()));
}

at::Tensor Threat::point_on_surface(const at::Tensor& clean, kernels::RngKey rng,
                                    const at::Tensor& samples) const {
  return on_surface(clean,
                    ball_->random_direction(clean.flatten(1), rng, samples).view(clean.sizes()));
}

at::Tensor Threat::on_surface(const at::Tensor& clean, const at::Tensor& direction) const {
  const auto rows = masked_rows(direction);
  const auto offset = rows / (ball_->length(rows) + 1e-12) * radius_column(clean);
  return project(clean, clean + offset.view(clean.sizes()));
}

at::Tensor Threat::to_bytes(const at::Tensor& clean, const at::Tensor& points) const {
  const auto origin = (clean.to(at::kDouble) * 255).round();
  const auto levels = ball_->round((points.to(at::kDouble) * 255 - origin).flatten(1),
                                   radius_column(origin) * 255 + 1e-9);
  return (origin + levels.view(origin.sizes())).clamp(0, 255).to(at::kByte);
}

}  // namespace temper
