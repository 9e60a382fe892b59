#include <temper/kernels/cpu/kernels.h>
#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/step_math.h>

#include <ATen/Dispatch.h>

#include <array>
#include <limits>

namespace temper::kernels::cpu {
namespace {

/// One pass over one sample. Returns whether it stalled.
template <class Real>
bool step_linf(Real* __restrict out, const Real* point, const Real* slope, const Real* clean,
               int64_t width, const StepRule& rule) {
  const auto size = static_cast<Real>(rule.step_size);
  const auto eps = static_cast<Real>(rule.eps);
  int moved = 0;
  int finite = 1;
  for (int64_t i = 0; i < width; ++i) {
    out[i] = linf_step(point[i], slope[i], clean[i], size, eps);
    moved |= static_cast<int>(slope[i] != 0);
    finite &= static_cast<int>(std::abs(slope[i]) <= std::numeric_limits<Real>::max());
  }
  return moved == 0 || finite == 0;
}

/// Two passes over one sample, the second from cache.
template <class Real>
bool step_l2(Real* __restrict out, const Real* point, const Real* slope, const Real* clean,
             int64_t width, const StepRule& rule) {
  std::array<L2Sums, 4> lanes;  // independent sums, since the compiler may not reorder one
  const auto add = [&](L2Sums& lane, int64_t i) {
    lane.add(slope[i], static_cast<double>(point[i]) - clean[i]);
  };
  int64_t i = 0;
  for (; i + 4 <= width; i += 4) {
    for (int lane = 0; lane < 4; ++lane) add(lanes[lane], i + lane);
  }
  for (; i < width; ++i) add(lanes[0], i);
  for (int lane = 1; lane < 4; ++lane) lanes[0].add(lanes[lane]);

  const L2Step move(lanes[0], rule.step_size, rule.eps);
  for (i = 0; i < width; ++i) out[i] = static_cast<Real>(move(point[i], slope[i], clean[i]));
  return move.stalled;
}

}  // namespace

void step(const Stepped& out, const at::Tensor& point, const at::Tensor& gradient,
          const at::Tensor& clean, const StepRule& rule) {
  const int64_t width = point.numel() / point.size(0);
  auto* stalled = out.stalled.mutable_data_ptr<bool>();
  AT_DISPATCH_FLOATING_TYPES(point.scalar_type(), "attack step", [&] {
    const auto step_sample = rule.norm == Norm::linf ? step_linf<scalar_t> : step_l2<scalar_t>;
    auto* to = out.point.mutable_data_ptr<scalar_t>();
    const auto* from = point.const_data_ptr<scalar_t>();
    const auto* slope = gradient.const_data_ptr<scalar_t>();
    const auto* centre = clean.const_data_ptr<scalar_t>();
    parallel_for(point.size(0), width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first = row * width;
        stalled[row] =
            step_sample(to + first, from + first, slope + first, centre + first, width, rule);
      }
    });
  });
}

}  // namespace temper::kernels::cpu
