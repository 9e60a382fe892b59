#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <string>

/// What the rest of Temper asks of CUDA. A build without it links stand-ins that say so.
namespace temper::kernels {

bool built_with_cuda();
/// Whether this build has code that the GPU can run.
bool has_kernels_for(at::Device device);

struct GpuModel {
  std::string name = "unknown";
  /// 90 for sm_90, and 0 if this build cannot ask.
  int capability = 0;
  int multiprocessors = 0;
  /// Bytes that no other card has.
  std::string identity = {};
};
GpuModel gpu_model(at::Device device);

/// A GPU's memory, in bytes.
struct GpuMemory {
  /// What neither this process nor another has taken.
  int64_t free;
  /// The memory that tensors take at present, and the most that they have taken so far.
  int64_t allocated;
  int64_t peak_allocated;
  /// The most that libtorch's allocator has held.
  int64_t peak_reserved;
};
GpuMemory gpu_memory(at::Device device);

/// How long the GPU takes for what `work` starts, without the time to start it.
double seconds_on_gpu(at::Device device, const std::function<void()>& work);

class CudaGraph {
 public:
  virtual ~CudaGraph() = default;
  /// Starts the recorded work in the current stream.
  virtual void replay() = 0;
};

/// Records the GPU work that `work` starts. This thread must have done that work before, and it
/// must never wait for the GPU. If it does, this throws, and the stream, the allocator and the
/// random generator stay usable. The graph shares the memory of `sibling`, unless that is null.
std::shared_ptr<CudaGraph> capture_graph(at::Device device, const std::function<void()>& work,
                                         const CudaGraph* sibling);

}  // namespace temper::kernels
