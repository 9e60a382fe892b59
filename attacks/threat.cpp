#include <temper/attacks/threat.h>
#include <temper/core/error.h>
#include <temper/core/text.h>

#include <ATen/ATen.h>

namespace temper {
namespace {

at::Tensor lengths(const at::Tensor& batch) { return batch.flatten(1).norm(2, {1}); }

at::Tensor zero_for(const at::Tensor& values) { return at::scalar_tensor(0, values.dtype()); }

[[noreturn]] void refuse_pixel_levels(double eps) {
  refuse("eps ", eps, " covers every image, since pixels lie in [0, 1]; did you mean \"", eps,
         "/255\"?");
}

}  // namespace

Threat::Threat(Norm norm, double eps) : norm_(norm), eps_(eps) {
  if (!std::isfinite(eps) || eps < 0) refuse("eps is ", eps, ", but must be finite and at least 0");
  if (norm == Norm::linf && eps >= 1) refuse_pixel_levels(eps);
}

std::string Threat::text() const {
  return (norm_ == Norm::linf ? "Linf " : "L2 ") + number_text(eps_);
}

Threat Threat::within(const nn::Batch& batch) const {
  Threat narrowed = *this;
  const auto device = batch.images.device();
  if (batch.radii.defined()) narrowed.radii_ = batch.radii.to(device, at::kDouble).clamp_max(eps_);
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

at::Tensor Threat::stretched(const at::Tensor& unit) const {
  return radii_.defined() ? unit * by_sample(radii_.to(unit.dtype()), unit) : unit * eps_;
}

void Threat::check_fits(int64_t values) const {
  if (eps_ * eps_ > static_cast<double>(values)) refuse_pixel_levels(eps_);
}

at::Tensor Threat::distance(const at::Tensor& clean, const at::Tensor& points) const {
  const auto offset = points.to(at::kDouble) - clean;
  return norm_ == Norm::linf ? offset.flatten(1).abs().amax(1) : lengths(offset);
}

at::Tensor Threat::allows(const at::Tensor& clean, const at::Tensor& points) const {
  // Each pixel may be off by one rounding of a value below 1.
  double slack = points.scalar_type() == at::kDouble ? 0x1p-50 : 0x1p-23;
  if (norm_ == Norm::l2) slack *= std::sqrt(c10::multiply_integers(points.sizes().slice(1)));
  // Clean values a rounding outside [0, 1] are accepted, and count as the bound itself.
  const auto untouched = points == clean;
  const auto in_range = masked(((points >= 0) & (points <= 1)) | untouched, untouched);
  const auto moved = at::minimum(distance(clean, points), distance(clean.clamp(0, 1), points));
  return (moved <= radii(clean) + slack) & in_range.flatten(1).all(1);
}

kernels::Stepped Threat::step(const at::Tensor& clean, const at::Tensor& points,
                              const at::Tensor& gradient, double size) const {
  auto next = kernels::step(masked(points, clean), masked(gradient, zero_for(gradient)), clean,
                            {norm_, eps_, size, radii_});
  next.point = masked(next.point, clean);
  return next;
}

at::Tensor Threat::project(const at::Tensor& clean, const at::Tensor& points) const {
  return step(clean, points, /*gradient=*/clean, /*size=*/0).point;
}

at::Tensor Threat::random_point(const at::Tensor& clean, kernels::Stream stream,
                                const at::Tensor& samples) const {
  using kernels::Distribution;
  if (norm_ == Norm::linf) {
    auto noise =
        keyed_noise(Distribution::uniform, stream, samples, clean.sizes(), clean.options());
    return project(clean, stretched(noise.mul_(2).sub_(1)).add_(clean));
  }
  const auto direction =
      masked(keyed_noise(Distribution::normal, stream, samples, clean.sizes(), clean.options()),
             zero_for(clean));
  const auto radius =
      stretched(keyed_noise(Distribution::uniform, stream / kernels::Purpose::start_radius, samples,
                            {clean.size(0)}, clean.options()));
  const auto stretch = radius / lengths(direction).clamp_min(1e-12);
  return project(clean, clean + direction * by_sample(stretch, clean));
}

at::Tensor Threat::point_on_surface(const at::Tensor& clean, kernels::Stream stream,
                                    const at::Tensor& samples) const {
  using kernels::Distribution;
  const bool linf = norm_ == Norm::linf;
  const auto noise = keyed_noise(linf ? Distribution::uniform : Distribution::normal, stream,
                                 samples, clean.sizes(), clean.options());
  return on_surface(clean, linf ? 2 * noise - 1 : noise);
}

at::Tensor Threat::on_surface(const at::Tensor& clean, const at::Tensor& direction) const {
  const auto offset = masked(direction, zero_for(direction));
  const auto length =
      (norm_ == Norm::linf ? offset.flatten(1).abs().amax(1) : lengths(offset)) + 1e-12;
  return project(clean, clean + stretched(offset / by_sample(length, offset)));
}

at::Tensor Threat::to_bytes(const at::Tensor& clean, const at::Tensor& points) const {
  const auto origin = (clean.to(at::kDouble) * 255).round();
  const auto offset = points.to(at::kDouble) * 255 - origin;
  const auto budget = by_sample(radii(clean) * 255 + 1e-9, clean);
  at::Tensor levels;
  if (norm_ == Norm::linf) {
    levels = offset.round().clamp(-budget.floor(), budget.floor());
  } else {  // rounding towards the clean image never lengthens the offset
    levels = at::where(by_sample(lengths(offset.round()), offset) <= budget, offset.round(),
                       offset.trunc());
  }
  return (origin + levels).clamp(0, 255).to(at::kByte);
}

}  // namespace temper
