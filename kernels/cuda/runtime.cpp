#include <temper/kernels/cuda/runtime.h>
#include <temper/kernels/gpu.h>

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/Sleep.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include <mutex>
#include <vector>

namespace temper::kernels {
namespace {

/// libtorch's `capture_end` gives up at an invalid capture, before it has told its allocators and
/// its generator that the capture is over. So it gets a valid one to end.
void abandon_capture(at::cuda::CUDAGraph& graph, cudaStream_t stream) {
  cudaGraph_t spoiled = nullptr;
  if (cudaStreamEndCapture(stream, &spoiled) == cudaSuccess) cudaGraphDestroy(spoiled);
  cudaGetLastError();
  C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  at::cuda::sleep(1);  // an empty graph gets a warning
  graph.capture_end();
}

/// The stream that graphs with shared memory are captured in, and that nothing else ever uses.
///
/// cuBLAS has a workspace for each stream, which PyTorch 2.12 to 2.14 free along with any graph of
/// that stream. This one's is first taken during a capture, so it lies in the graphs' own memory,
/// which lasts as long as any of them.
class CaptureStream {
 public:
  explicit CaptureStream(c10::DeviceIndex device) : stream(taken_for(device)) {}
  ~CaptureStream() {
    const std::scoped_lock lock(spares().mutex);
    spares().streams.push_back(stream);
  }
  CaptureStream(const CaptureStream&) = delete;
  CaptureStream& operator=(const CaptureStream&) = delete;

  const c10::cuda::CUDAStream stream;

 private:
  /// Spare streams are reused, since older libtorch releases never free a stream's workspace.
  struct Spares {
    std::mutex mutex;
    std::vector<c10::cuda::CUDAStream> streams;
  };

  static Spares& spares() {
    static auto* const all = new Spares;  // graphs may outlive static objects
    return *all;
  }

  static c10::cuda::CUDAStream taken_for(c10::DeviceIndex device) {
    const std::scoped_lock lock(spares().mutex);
    auto& streams = spares().streams;
    const auto found = std::ranges::find(streams, device, &c10::cuda::CUDAStream::device_index);
    if (found != streams.end()) {
      const auto spare = *found;
      streams.erase(found);
      return spare;
    }
    cudaStream_t created = nullptr;
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    return c10::cuda::getStreamFromExternal(created, device);
  }
};

struct TorchGraph final : CudaGraph {
  void replay() override { graph.replay(); }

  /// The stream is declared before the graph, so that it is free for others only once the graph is
  /// gone.
  std::shared_ptr<CaptureStream> captured_in;
  at::cuda::CUDAGraph graph;
  c10::MempoolId_t pool{0, 0};
};

}  // namespace

void cuda::launch_blocks(const bodies::Any& body, c10::Device device, int64_t rows) {
  const c10::cuda::CUDAGuard on_device(device);
  TORCH_CHECK(rows <= std::numeric_limits<int>::max(), "too many rows for one kernel");
  enqueue(body, static_cast<unsigned>(rows), c10::cuda::getCurrentCUDAStream().stream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void* cuda::current_stream(c10::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
}

bool built_with_cuda() { return true; }

bool has_kernels_for(at::Device device) {
  if (!device.is_cuda()) return false;
  const c10::cuda::CUDAGuard on_device(device);
  const bool loaded = cuda::kernels_load();
  cudaGetLastError();
  return loaded;
}

GpuModel gpu_model(at::Device device) {
  if (!device.is_cuda()) return {};
  const auto* card = at::cuda::getDeviceProperties(device.index());
  return {card->name,
          10 * card->major + card->minor,
          card->multiProcessorCount,
          {card->uuid.bytes, sizeof card->uuid.bytes}};
}

double seconds_on_gpu(at::Device device, const std::function<void()>& work) {
  const c10::cuda::CUDAGuard on_device(device);
  at::cuda::CUDAEvent start(cudaEventDefault);
  at::cuda::CUDAEvent end(cudaEventDefault);
  constexpr int64_t kCyclesForHostToGetAhead = 2'000'000;
  at::cuda::sleep(kCyclesForHostToGetAhead);
  start.record();
  work();
  end.record();
  end.synchronize();
  return start.elapsed_time(end) / 1e3;
}

std::shared_ptr<CudaGraph> capture_graph(at::Device device, const std::function<void()>& work,
                                         const CudaGraph* sibling) {
  static std::mutex one_capture_at_a_time;  // libtorch's rule
  const std::scoped_lock lock(one_capture_at_a_time);
  const c10::cuda::CUDAGuard on_device(device);
  c10::cuda::getCurrentCUDAStream().synchronize();
  // The graph cannot use the allocator's free blocks, and none is released during a capture.
  c10::cuda::CUDACachingAllocator::emptyCache();

  const auto made = std::make_shared<TorchGraph>();
  const auto* other = static_cast<const TorchGraph*>(sibling);
  // A pool's free blocks serve only the stream that they were taken in.
  made->captured_in = other ? other->captured_in : std::make_shared<CaptureStream>(device.index());
  const auto stream = made->captured_in->stream;
  const c10::cuda::CUDAStreamGuard in_stream(stream);
  // In the global mode, NCCL's watchdog thread would spoil the capture by polling its events.
  made->graph.capture_begin(other ? other->pool : made->pool, cudaStreamCaptureModeThreadLocal);
  try {
    work();
    cudaStreamCaptureStatus status{};
    cudaStreamIsCapturing(stream, &status);
    TORCH_CHECK(status == cudaStreamCaptureStatusActive, "the work waits for the GPU");
  } catch (...) {
    abandon_capture(made->graph, stream);
    throw;
  }
  made->graph.capture_end();
  made->pool = made->graph.pool();
  return made;
}

}  // namespace temper::kernels
