#pragma once

#include <temper/kernels/graph_pool.h>

#include <list>

namespace temper::kernels {

/// Runs recurring work as CUDA Graphs, where the GPU's level allows. For one thread at a time.
///
/// A graph is compared with the work itself when it is captured, at its next use, and ever more
/// rarely after that. If they differ, or the GPU's memory runs out, the work goes on without it.
class CudaGraphCache {
 public:
  using State = std::function<TensorVector()>;

  /// Work that has recurred so often is worth the time that cuDNN takes to compile its plans.
  static constexpr int64_t kUsesBeforeTiming = 256;

  /// The result of `work(inputs)`, which leaves its inputs alone. The work is captured when `key`
  /// comes with these shapes and libtorch's present settings for the second time, and replayed from
  /// then on. So `key` must tell all that it does, and whatever else it reads must keep its
  /// address. `state` lists all that it changes in place. Inside other such work it is simply done.
  TensorVector run(const std::string& key, const TensorVector& inputs, const Operation& work,
                   const State& state = {});

  /// Has each graph compared again at its next use.
  void recheck();
  /// How many results have come from a graph alone.
  int64_t replayed() const { return replayed_; }

  /// Does `work`. If the GPU's memory runs out while graphs hold some, they are dropped, `state` is
  /// put back, and the work is done again.
  static void ahead_of_graphs(at::Device device, const std::function<void()>& work,
                              const State& state = {});

 private:
  struct Entry {
    std::string key;
    std::unique_ptr<PooledGraph> graph = {};
    int64_t uses = 0;
    bool due = false;
    /// Why it has no graph, and gets none.
    std::string fault = {};
  };

  /// Moves it to the front.
  Entry& entry_for(std::string key);
  /// Does the work both ways, capturing it first if that is still to do. Gives nothing, and leaves
  /// the state as it was, if the graph cannot be used.
  static std::optional<TensorVector> compare(Entry& entry, const TensorVector& inputs,
                                             const Operation& work, const State& state);

  std::list<Entry> entries_;  // the last used first
  int64_t generation_ = 0;
  int64_t replayed_ = 0;
};

}  // namespace temper::kernels
