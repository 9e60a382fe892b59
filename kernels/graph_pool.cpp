#include <temper/kernels/graph_pool.h>

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/util/ScopeExit.h>

#include <map>
#include <mutex>

namespace temper::kernels {
namespace {

struct Captured {
  std::vector<std::shared_ptr<void>> owners;
  TensorVector inputs;
  TensorVector outputs;
  std::shared_ptr<CudaGraph> graph;
};

/// No tensor is freed while its mutex is held, since that may need Python's lock.
struct GraphPool {
  std::mutex mutex;
  std::map<const PooledGraph*, Captured> graphs;
  /// Recorded once the last replay's results have been copied out of the shared memory.
  c10::Event is_free{c10::kCUDA};
};

thread_local Captured* being_captured = nullptr;
std::atomic<int64_t> generation = 0;

GraphPool& pool_of(at::Device device) {
  static auto* const pools = new std::array<GraphPool, std::numeric_limits<at::DeviceIndex>::max()>;
  return pools->at(device.index());
}

TensorVector empty_like_all(TensorVector tensors) {
  for (auto& tensor : tensors) tensor = tensor.defined() ? at::empty_like(tensor) : tensor;
  return tensors;
}

void copy_each(const TensorVector& to, const TensorVector& from) {
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i].defined()) to[i].data().copy_(from[i].detach());
  }
}

std::shared_ptr<CudaGraph> any_graph_in(GraphPool& pool) {
  const std::scoped_lock lock(pool.mutex);
  return pool.graphs.empty() ? nullptr : pool.graphs.begin()->second.graph;
}

}  // namespace

PooledGraph::PooledGraph(const TensorVector& inputs, const Operation& work)
    : device_(inputs.front().device()) {
  auto& pool = pool_of(device_);
  Captured made{{}, empty_like_all(inputs), {}, {}};
  copy_each(made.inputs, inputs);
  const auto marked_work = [&] {
    being_captured = &made;
    const auto unmark = c10::make_scope_exit([] { being_captured = nullptr; });
    made.outputs = work(made.inputs);
  };
  made.graph = capture_graph(device_, marked_work, any_graph_in(pool).get());
  // The caller's own work could not be tried again without the graphs.
  const auto memory = gpu_memory(device_);
  TORCH_CHECK_WITH(OutOfMemoryError, memory.free >= memory.peak_allocated - memory.allocated,
                   "the graphs leave too little memory");
  const std::scoped_lock lock(pool.mutex);
  pool.graphs.emplace(this, std::move(made));
}

PooledGraph::~PooledGraph() {
  auto& pool = pool_of(device_);
  decltype(pool.graphs)::node_type own;
  const std::scoped_lock lock(pool.mutex);
  own = pool.graphs.extract(this);
}

std::optional<TensorVector> PooledGraph::replay(const TensorVector& inputs) const {
  auto& pool = pool_of(device_);
  const std::scoped_lock lock(pool.mutex);
  if (!pool.graphs.contains(this)) return {};
  const Captured& own = pool.graphs.at(this);
  // First, so that nothing has changed if the memory runs out.
  auto results = empty_like_all(own.outputs);
  const auto stream = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_);
  pool.is_free.block(stream);
  copy_each(own.inputs, inputs);
  own.graph->replay();
  copy_each(results, own.outputs);
  pool.is_free.record(stream);
  return results;
}

bool PooledGraph::any_on(at::Device device) {
  return device.is_cuda() && any_graph_in(pool_of(device));
}

void PooledGraph::drop_all(at::Device device) {
  auto& pool = pool_of(device);
  decltype(pool.graphs) dropped;
  const std::scoped_lock lock(pool.mutex);
  dropped.swap(pool.graphs);
}

bool PooledGraph::capturing() { return being_captured != nullptr; }

void PooledGraph::keep_alive(std::shared_ptr<void> owner) {
  if (being_captured && std::ranges::count(being_captured->owners, owner) == 0)
    being_captured->owners.push_back(std::move(owner));
}

void outdate_graphs() { ++generation; }
int64_t graph_generation() { return generation; }

}  // namespace temper::kernels
