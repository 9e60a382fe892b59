#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/kernels/exact_floats.h>
#include <temper/kernels/graph_cache.h>
#include <temper/kernels/plans.h>
#include <temper/kernels/snapshot.h>

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

namespace temper::kernels {
namespace {

constexpr const char* kWithoutGraph = "launching kernels one by one, not as a CUDA Graph: ";
constexpr const char* kOutOfMemory = "the GPU has too little memory for the graphs";

thread_local bool inside_work = false;

/// All of libtorch's that chooses a kernel.
std::string present_settings() {
  const auto& context = at::globalContext();
  return c10::str(convolutions_allow_tf32(), products_allow_tf32(), context.userEnabledCuDNN(),
                  context.deterministicCuDNN(), context.benchmarkCuDNN(),
                  context.deterministicAlgorithms(), at::autocast::is_autocast_enabled(at::kCUDA),
                  at::autocast::get_autocast_dtype(at::kCUDA));
}

bool is_due(int64_t uses) {
  constexpr int64_t kGrowth = 64;
  while (uses > 1 && uses % kGrowth == 0) uses /= kGrowth;
  return uses <= 1;
}

}  // namespace

TensorVector CudaGraphCache::run(const std::string& key, const TensorVector& inputs,
                                 const Operation& work, const State& state) {
  const auto device = inputs.front().device();
  if (inside_work || gpu_level(device) < GpuLevel::graphs) return work(inputs);
  auto whole_key = c10::str(key, "\n", device, present_settings());
  for (const auto& input : inputs)
    whole_key += input.defined() ? c10::str(input.sizes(), input.dtype()) : "-";
  Entry& entry = entry_for(std::move(whole_key));
  const auto as_one = [&](const TensorVector& given) {
    inside_work = true;
    const auto leave = c10::make_scope_exit([] { inside_work = false; });
    return work(given);
  };
  const auto one_by_one = [&] {
    TensorVector results;
    ahead_of_graphs(device, [&] { results = as_one(inputs); }, state);
    return results;
  };

  if (entry.fault.empty()) {
    const int64_t earlier_uses = entry.uses++;
    if (earlier_uses == 0) return one_by_one();
    if (earlier_uses == kUsesBeforeTiming && Autotune::is_on()) {
      if (is_verbose()) notice("timing the convolutions of work that keeps recurring");
      const PlanTiming timing;
      return one_by_one();
    }
    try {
      const bool due = std::exchange(entry.due, false) || is_due(earlier_uses - 1) || !entry.graph;
      auto results = due ? compare(entry, inputs, as_one, state) : entry.graph->replay(inputs);
      if (results && !due) ++replayed_;
      if (results) return *results;
    } catch (const c10::OutOfMemoryError&) {
      PooledGraph::drop_all(device);
    }
    entry.graph.reset();
    if (entry.fault.empty()) entry.fault = kOutOfMemory;
  }
  fallback(kWithoutGraph + entry.fault);
  return work(inputs);  // parts of it may still be captured
}

CudaGraphCache::Entry& CudaGraphCache::entry_for(std::string key) {
  if (const int64_t now = graph_generation(); std::exchange(generation_, now) != now)
    std::erase_if(entries_, [](const Entry& entry) { return entry.fault.empty(); });
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return entries_.front();
  }
  constexpr size_t kMostGraphs = 16;  // each holds its own inputs and outputs
  if (entries_.size() == kMostGraphs) entries_.pop_back();
  return entries_.emplace_front(Entry{std::move(key)});
}

std::optional<TensorVector> CudaGraphCache::compare(Entry& entry, const TensorVector& inputs,
                                                    const Operation& work, const State& state) {
  const auto device = inputs.front().device();
  Snapshot before(device, state ? state() : TensorVector());
  TensorVector expected;
  try {
    // Whatever the work sets up on first use is thus not captured.
    expected = before.outcome(work(inputs));
  } catch (const c10::OutOfMemoryError&) {
    before.restore();
    throw;
  }
  try {
    before.restore();
    if (!entry.graph) entry.graph = std::make_unique<PooledGraph>(inputs, work);
    before.restore();
    auto results = entry.graph->replay(inputs);
    if (!results) return {};
    const double error = before.distance(*results, expected);
    if (error == 0) return results;
    // Work that does not repeat bit for bit is held to how well it does repeat.
    before.restore();
    results = work(inputs);
    TORCH_CHECK(error <= 3 * before.distance(*results, expected), "its results differ");
    return results;
  } catch (const std::exception& error) {
    before.restore();
    rethrow_if_hopeless(device);
    entry.fault = first_line_of(error);
    return {};
  }
}

void CudaGraphCache::recheck() {
  for (Entry& entry : entries_) entry.due = true;
}

void CudaGraphCache::ahead_of_graphs(at::Device device, const std::function<void()>& work,
                                     const State& state) {
  if (inside_work || !PooledGraph::any_on(device)) return work();
  Snapshot before(device, state ? state() : TensorVector());
  try {
    return work();
  } catch (const c10::OutOfMemoryError&) {
    PooledGraph::drop_all(device);
  }
  fallback(std::string(kWithoutGraph) + kOutOfMemory);
  before.restore();
  work();
}

}  // namespace temper::kernels
