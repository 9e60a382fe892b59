#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/cpu/thread_blocks.h>
#include <temper/kernels/cuda/runtime.h>
#include <temper/kernels/launch.h>

namespace temper::kernels {

void launch(const bodies::Any& body, at::Device device, int64_t rows, int64_t width) {
  if (rows == 0 || width == 0) return;
  if (!device.is_cpu()) return cuda::launch_blocks(body, device, rows);
  std::visit(
      [&](const auto& chosen) {
        cpu::parallel_for(rows, width, [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) chosen(row, cpu::HostBlock<cpu::InVectors>());
        });
      },
      body);
}

}  // namespace temper::kernels
