// Linked in place of runtime.cpp in a build without CUDA.
#include <temper/core/error.h>
#include <temper/kernels/cuda/runtime.h>
#include <temper/kernels/gpu.h>

namespace temper::kernels {
namespace {

[[noreturn]] void refuse_device(at::Device device) {
  refuse("this build of Temper has no kernels for ", device);
}

}  // namespace

void cuda::launch_blocks(const bodies::Any& /*body*/, c10::Device device, int64_t /*rows*/) {
  refuse_device(device);
}

void* cuda::current_stream(c10::Device device) { refuse_device(device); }

bool built_with_cuda() { return false; }

bool has_kernels_for(at::Device /*device*/) { return false; }

GpuModel gpu_model(at::Device /*device*/) { return {}; }

double seconds_on_gpu(at::Device device, const std::function<void()>& /*work*/) {
  refuse_device(device);
}

std::shared_ptr<CudaGraph> capture_graph(at::Device device, const std::function<void()>& /*work*/,
                                         const CudaGraph* /*sibling*/) {
  refuse_device(device);
}

}  // namespace temper::kernels
