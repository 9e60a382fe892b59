// Takes the place of kernels/cuda/runtime_absent.cpp.
#include <temper/kernels/cpu/thread_blocks.h>
#include <temper/kernels/cuda/runtime.h>
#include <temper/kernels/gpu.h>
#include <temper/tests/simulated_gpu/device/simulator.h>

#include <c10/core/DeviceGuard.h>

namespace temper::kernels {
namespace {

using simulated_gpu::setting;

bool is_planted(const std::string& fault) {
  static const auto planted = setting("FAULT");
  return planted == fault;
}

/// A block's threads, one after another and last first, with their indexing and alignment. That is
/// far quicker than a fibre for each.
struct ThreadByThread {
  template <class Partial, class Visitor, class... Stored>
  static Partial reduce(int64_t count, const Visitor& visitor, Stored*... bases) {
    Partial total{};
    for (int thread = bodies::kThreadsInBlock - 1; thread >= 0; --thread)
      total.merge(bodies::thread_share<Partial>(thread, count, visitor, bases...));
    return total;
  }
};

template <class Body>
Body with_planted_fault(Body body, at::Device device) {
  if constexpr (requires { body.in, body.epilogue.shift; }) {
    if (is_planted("pointwise") || is_planted("pointwise on " + device.str()))
      body.epilogue.shift = nullptr;
  }
  return body;
}

struct SimulatedGraph final : CudaGraph {
  explicit SimulatedGraph(std::shared_ptr<simulated_gpu::Graph> graph) : graph(std::move(graph)) {}

  void replay() override {
    // A stale graph keeps the results of its first replay.
    if (!std::exchange(replayed, true) || !is_planted("graph")) simulated_gpu::replay(*graph);
  }

  std::shared_ptr<simulated_gpu::Graph> graph;
  bool replayed = false;
};

}  // namespace

void cuda::launch_blocks(const bodies::Any& body, c10::Device device, int64_t rows) {
  const c10::DeviceGuard on_device(device);
  static const bool in_fibres = !setting("FIBRES").empty();
  if (in_fibres) return enqueue(body, rows, nullptr);
  std::visit(
      [&](const auto& chosen) {
        simulated_gpu::launch(std::as_bytes(std::span(&chosen, 1)),
                              [rows, kernel = with_planted_fault(chosen, device)] {
                                for (int64_t row = 0; row < rows; ++row)
                                  kernel(row, cpu::HostBlock<ThreadByThread>());
                              });
      },
      body);
}

void* cuda::current_stream(c10::Device /*device*/) { return nullptr; }

bool built_with_cuda() { return true; }
bool has_kernels_for(at::Device device) { return device.is_cuda(); }

// Few multiprocessors, so that a block gets several tiles even of a small layer.
GpuModel gpu_model(at::Device device) {
  return {"simulated GPU", std::stoi(setting("CAPABILITY", "90")), 2, device.str()};
}

// Each launch takes a microsecond, so that timings repeat.
double seconds_on_gpu(at::Device device, const std::function<void()>& work) {
  const auto launches = [&] {
    return simulated_gpu::counted("launches", device.index()) -
           simulated_gpu::counted("launches spared by fusing", device.index());
  };
  const int64_t before = launches();
  work();
  simulated_gpu::wait_for(device.index(), "a timing");
  return 1e-6 * static_cast<double>(launches() - before);
}

std::shared_ptr<CudaGraph> capture_graph(at::Device device, const std::function<void()>& work,
                                         const CudaGraph* sibling) {
  simulated_gpu::wait_for(device.index(), "a capture");
  return std::make_shared<SimulatedGraph>(simulated_gpu::capture(
      device.index(), work,
      sibling ? static_cast<const SimulatedGraph*>(sibling)->graph.get() : nullptr));
}

}  // namespace temper::kernels
