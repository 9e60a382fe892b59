#include <temper/kernels/cpu/instruction_sets.h>
#include <temper/kernels/cpu/pointwise.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "temper/kernels/cpu/pointwise.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <temper/kernels/cpu/pointwise-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {

int64_t count_mask_bytes(int64_t elements) {
  return (elements + kWidestVector) / mask_density() + 8;  // Highway may read eight bytes
}

/// Takes the span by value, so that stores cannot alias its pointers.
template <class Direction>
HWY_INLINE void sweep(const PointwiseSpan span) {
  const int64_t lanes = lane_count();
  int64_t phase = span.begin % span.period;
  int64_t i = span.begin;
  for (; i + lanes <= span.end; i += lanes) {
    Direction::template at<true>(span, load<true>(span.in + i, lanes), i, phase, lanes);
    phase = phase + lanes == span.period ? 0 : phase + lanes;
  }
  const int64_t rest = span.end - i;
  if (rest > 0) Direction::template at<false>(span, load<false>(span.in + i, rest), i, phase, rest);
}

void sweep_forward(const PointwiseSpan& span) { sweep<Forward>(span); }
void sweep_backward(const PointwiseSpan& span) { sweep<Backward>(span); }

}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

HWY_EXPORT(count_mask_bytes);
HWY_EXPORT(sweep_forward);
HWY_EXPORT(sweep_backward);

void with_each_instruction_set(const std::function<void(const char*)>& action) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    action(hwy::TargetName(target));
  }
  hwy::SetSupportedTargetsForTest(0);
}

int64_t mask_bytes(int64_t elements) { return HWY_DYNAMIC_DISPATCH(count_mask_bytes)(elements); }
void pointwise_forward(const PointwiseSpan& span) { HWY_DYNAMIC_DISPATCH(sweep_forward)(span); }
void pointwise_backward(const PointwiseSpan& span) { HWY_DYNAMIC_DISPATCH(sweep_backward)(span); }

}  // namespace temper::kernels::cpu
#endif
