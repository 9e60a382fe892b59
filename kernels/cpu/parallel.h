#pragma once

#include <c10/util/Exception.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>

namespace temper::kernels::cpu {

/// Calls `body(begin, end)` over [0, count), where an item is `item_size` elements of work.
/// Unlike at::parallel_for, which is inline, this needs no OpenMP runtime besides libtorch's.
template <class Body>
void parallel_for(int64_t count, int64_t item_size, Body body) {
  constexpr int64_t kElementsWorthAThread = 16384;
  const int64_t grain =
      std::max<int64_t>(1, kElementsWorthAThread / std::max<int64_t>(1, item_size));
  const auto call = [](int64_t begin, int64_t end, void* context) {
    (*static_cast<Body*>(context))(begin, end);
  };
  TORCH_CHECK(torch_parallel_for(0, count, grain, call, &body) == 0, "a CPU kernel failed");
}

}  // namespace temper::kernels::cpu
