#include <temper/kernels/cuda/runtime.h>
#include <temper/kernels/gpu.h>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include <mutex>

namespace temper::kernels {

void cuda::launch_blocks(const bodies::Any& body, c10::Device device, int64_t rows) {
  const c10::cuda::CUDAGuard on_device(device);
  TORCH_CHECK(rows <= std::numeric_limits<int>::max(), "too many rows for one kernel");
  enqueue(body, static_cast<unsigned>(rows), c10::cuda::getCurrentCUDAStream().stream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

bool built_with_cuda() { return true; }

int64_t free_gpu_memory(at::Device device) {
  const c10::cuda::CUDAGuard on_device(device);
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

std::function<void()> capture_graph(at::Device device, const std::function<void()>& work) {
  static std::mutex one_capture_at_a_time;  // libtorch's rule
  const std::scoped_lock lock(one_capture_at_a_time);
  c10::cuda::getCurrentCUDAStream(device.index()).synchronize();
  // The default stream cannot be captured.
  const auto side = c10::cuda::getStreamFromPool(/*isHighPriority=*/false, device.index());
  const c10::cuda::CUDAStreamGuard in_side_stream(side);
  work();  // cuBLAS sets itself up for each stream, which a capture would not allow
  side.synchronize();

  const auto graph = std::make_shared<at::cuda::CUDAGraph>();
  // In the global mode, NCCL's watchdog thread would spoil the capture by polling its events.
  graph->capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  try {
    work();
  } catch (...) {
    graph->capture_end();
    throw;
  }
  graph->capture_end();
  return [graph] { graph->replay(); };
}

}  // namespace temper::kernels
