#include <temper/kernels/launch.h>
#include <temper/kernels/updates.h>
#include <temper/kernels/vetting.h>

#include <ATen/ATen.h>

namespace temper::kernels {
namespace {

static_assert(sizeof(bodies::ApgdProgress) == kApgdNumbers * sizeof(double));

int64_t row_width(const at::Tensor& batch) {
  return c10::multiply_integers(batch.sizes().slice(1));
}

at::Tensor by_row(const at::Tensor& batch, at::ScalarType type) {
  return at::empty({batch.size(0)}, batch.options().dtype(type));
}

std::string piece_name(const char* search, Norm norm) {
  return c10::str(search, norm == Norm::linf ? "'s Linf update" : "'s L2 update");
}

Tensors arguments(const Evaluated& at, const Tensors& others) {
  Tensors all{at.point, at.objective.to(at.point.dtype()).contiguous(), at.gradient.contiguous()};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

}  // namespace

Stepped apgd_update(ApgdState& state, const Evaluated& at, const at::Tensor& clean,
                    const at::Tensor& iteration, int64_t steps, Norm norm, double eps,
                    const at::Tensor& radii) {
  const auto update = [&](const Tensors& given) {
    const auto next = at::empty_like(given[0]);
    const auto stalled = by_row(next, at::kBool);
    AT_DISPATCH_FLOATING_TYPES(next.scalar_type(), "APGD", [&] {
      const auto real = elements<scalar_t>;
      launch(bodies::ApgdUpdate<scalar_t>{.next = real(next),
                                          .stalled = elements<bool>(stalled),
                                          .previous = real(given[5]),
                                          .best = real(given[6]),
                                          .best_gradient = real(given[7]),
                                          .progress = reinterpret_cast<bodies::ApgdProgress*>(
                                              elements<double>(given[8])),
                                          .point = real(given[0]),
                                          .gradient = real(given[2]),
                                          .loss = real(given[1]),
                                          .clean = real(given[3]),
                                          .iteration = elements<int64_t>(given[4]),
                                          .width = row_width(next),
                                          .steps = steps,
                                          .linf = norm == Norm::linf,
                                          .eps = eps,
                                          .radii = elements<double>(given[9])},
             next.device(), next.size(0), row_width(next));
    });
    return Tensors{next, stalled, given[5], given[6], given[7], given[8]};
  };
  const auto result = vetted(piece_name("APGD", norm),
                             arguments(at, {clean, iteration, state.previous, state.best,
                                            state.best_gradient, state.progress, radii}),
                             update);
  state = {result[2], result[3], result[4], result[5]};
  return {result[0], result[1]};
}

FabStep fab_update(const Evaluated& at, const at::Tensor& clean, Norm norm) {
  const auto update = [&](const Tensors& given) {
    const auto next = at::empty_like(given[0]);
    const auto stalled = by_row(next, at::kBool);
    const auto distance = by_row(next, next.scalar_type());
    AT_DISPATCH_FLOATING_TYPES(next.scalar_type(), "FAB", [&] {
      const auto real = elements<scalar_t>;
      launch(bodies::FabUpdate<scalar_t>{real(next), real(distance), elements<bool>(stalled),
                                         real(given[0]), real(given[1]), real(given[2]),
                                         real(given[3]), row_width(next), norm == Norm::linf},
             next.device(), next.size(0), 10 * row_width(next));
    });
    return Tensors{next, stalled, distance};
  };
  const auto result = vetted(piece_name("FAB", norm), arguments(at, {clean}), update);
  return {{result[0], result[1]}, result[2]};
}

void square_update(SquareState& state, const at::Tensor& accepted, const at::Tensor& clean,
                   const at::Tensor& iteration, Stream stream, const at::Tensor& samples, Norm norm,
                   double eps, const at::Tensor& radii) {
  // A flat sample counts as one line of pixels.
  const auto values = c10::checked_convert<int>(row_width(clean), "int");
  const auto width = static_cast<int>(clean.size(-1));
  const auto height = static_cast<int>(clean.dim() > 2 ? clean.size(-2) : 1);
  const auto update = [&](const Tensors& given) {
    AT_DISPATCH_FLOATING_TYPES(clean.scalar_type(), "Square", [&] {
      launch(
          bodies::SquareProposal<scalar_t>{
              elements<scalar_t>(given[0]), elements<scalar_t>(given[1]), elements<bool>(given[2]),
              elements<scalar_t>(given[3]), elements<int64_t>(given[4]),
              elements<int64_t>(given[5]), values / (height * width), height, width, stream.key(),
              norm == Norm::linf, eps, elements<double>(given[6])},
          given[0].device(), clean.size(0), values);
    });
    return Tensors{given[0], given[1]};
  };
  const auto result =
      vetted(piece_name("Square", norm),
             {state.proposal, state.best, accepted, clean, samples, iteration, radii}, update);
  state = {result[0], result[1]};
}

}  // namespace temper::kernels
