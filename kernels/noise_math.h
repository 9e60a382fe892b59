#pragma once

#include <ATen/core/PhiloxRNGEngine.h>
#include <c10/macros/Macros.h>

#include <cmath>

namespace temper::kernels {

/// Writes up to four values: those from position `4 * block` on in one sample's sequence.
template <class Real>
C10_HOST_DEVICE void draw_block(bool normal, uint64_t key, uint64_t sample, uint64_t block,
                                Real* out, int64_t count) {
  at::philox_engine engine(key, sample, block);
  for (int64_t i = 0; i < count; i += 2) {
    Real first = static_cast<Real>(engine() >> 8) * Real(0x1p-24);
    Real second = static_cast<Real>(engine() >> 8) * Real(0x1p-24);
    if (normal) {  // Box-Muller
      const Real radius = std::sqrt(Real(-2) * std::log(1 - first));
      const Real angle = Real(6.283185307179586) * second;
      first = radius * std::cos(angle);
      second = radius * std::sin(angle);
    }
    out[i] = first;
    if (i + 1 < count) out[i + 1] = second;
  }
}

}  // namespace temper::kernels
