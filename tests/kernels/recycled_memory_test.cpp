#include <temper/kernels/recycled_memory.h>
#include <temper/tests/support/testing.h>

#include <c10/core/CPUAllocator.h>

#include <thread>

namespace temper::test {
namespace {

/// malloc maps a block of this size by itself, unless the heap has room for it.
at::Tensor forty_megabytes(double value) { return at::full({10 << 20}, value, at::kFloat); }

TEST_CASE("recycled memory goes to the next tensor of its size, and never to two at once") {
  const auto* const usual = c10::GetCPUAllocator();
  auto older = forty_megabytes(1);
  at::Tensor survivor;
  {
    const kernels::RecycledMemory outer;
    {
      const kernels::RecycledMemory inner;
      older.reset();
      forty_megabytes(2);
    }
    survivor = at::empty({10 << 20}, at::kFloat);
    CHECK(survivor[5 << 20].item<float>() == 2);  // a new page would hold zeros
    std::jthread([] { forty_megabytes(3); }).join();
    const auto next = forty_megabytes(4);
    CHECK(next.data_ptr() != survivor.data_ptr());
  }
  CHECK(c10::GetCPUAllocator() == usual);
  CHECK(survivor.eq(2).all().item<bool>());
  survivor.resize_({11 << 20});
  CHECK(survivor[5 << 20].item<float>() == 2);
}

}  // namespace
}  // namespace temper::test
