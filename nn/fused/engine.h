#pragma once

#include <temper/kernels/graph_cache.h>
#include <temper/nn/fused/layer.h>

namespace temper::nn::fused {

enum class Backend : uint8_t { fastest, portable };

/// Runs a rewritten graph forward and back to its input, a block of samples at a time.
/// It serves one thread at a time.
class Engine {
 public:
  /// What a forward pass saves for each block and node.
  using Tape = std::vector<std::vector<Saved>>;

  /// `options` gives the device and the type to compute in.
  Engine(const Graph& graph, const at::TensorOptions& options, Backend backend);

  bool fits(const Graph& graph, const at::TensorOptions& options, Backend backend) const;

  /// Takes the weights of a graph that fits.
  void load(const Graph& graph);

  /// Gives the buffers and packed weights back to the allocator, where they are many, until the
  /// next `load`. Returns whether it did.
  bool release_memory();

  /// Logits in the images' type. `tape` is null if no backward will follow.
  at::Tensor forward(const at::Tensor& images, Tape* tape);
  /// The gradient to the images, as N×C×H×W.
  at::Tensor backward(const at::Tensor& to_logits, const Tape& tape);

  /// The most samples that a batch of this size takes through the layers together.
  int64_t block_size(int64_t samples) const;
  /// Of so many samples, as many whole blocks as have a small tape. On a CPU a large one would
  /// leave the cache, and be paged in anew for each gradient.
  int64_t samples_for_one_tape(int64_t samples) const;
  /// Whether the graph has regions, which are not known to keep the samples apart.
  bool has_regions() const { return has_regions_; }
  /// Whether it normalises by the batch's statistics, and so takes the batch as one block.
  bool has_statistics() const { return has_statistics_; }
  at::ScalarType type() const { return options_.dtype().toScalarType(); }
  /// A hook for profiling, called after each node's work in either direction.
  std::function<void(const Form& node, bool backward)> after_node;

  std::string backend_name() const { return layers_->name(); }
  /// The cache of CUDA Graphs for work that runs through this engine; null unless that work can be
  /// captured.
  kernels::CudaGraphCache* replays() {
    return kernels::gpu_level(options_.device()) >= kernels::GpuLevel::graphs &&
                   layers_->loads_in_place()
               ? &replays_
               : nullptr;
  }

 private:
  friend class Incremental;

  /// Samples that go through the layers together.
  struct Block {
    size_t number;
    int64_t first;
    int64_t count;
  };

  /// The gradient that has reached each node so far.
  using Gradients = std::vector<at::Tensor>;

  void make_layers();
  /// Each thread's blocks, or one list if the threads share the work of each layer.
  std::vector<std::vector<Block>> share_out(int64_t samples) const;
  void for_each_block(int64_t samples, const std::function<void(const Block&)>& work) const;
  at::Tensor padded(const at::Tensor& block) const;
  /// Whether the second node reads the first as its input, and is pointwise.
  bool is_followed_by_pointwise(size_t node) const;
  /// Whether this is a convolution that only the pointwise node after it reads.
  bool runs_with_next(size_t node) const;
  /// The last node that runs in one call with this one.
  size_t end_of_run(size_t first) const;
  /// Whether this is a convolution that can take the gradient through the pointwise node before it.
  bool runs_with_previous(size_t node, const Gradients& gradients) const;
  at::Tensor forward_block(const at::Tensor& images, std::vector<Saved>* saved);
  /// `values` has the maps of the earlier nodes that are still to be read.
  at::Tensor forward_from(size_t start, std::vector<at::Tensor>& values, std::vector<Saved>* saved);
  void forward_run(size_t first, size_t last, std::vector<at::Tensor>& values, Saved* kept);
  void backward_block(const at::Tensor& to_logits, const std::vector<Saved>& saved,
                      const at::Tensor& to_images);
  void backward_pair(size_t node, const at::Tensor& gradient, const at::Tensor& local_grad,
                     Gradients& gradients);
  void backward_node(size_t node, const at::Tensor& gradient, const Saved& saved,
                     Gradients& gradients);
  void add_to(Gradients& gradients, int node, const at::Tensor& gradient);

  /// The options of the products, and those of the tensors between the layers, which may be wider.
  at::TensorOptions options_;
  at::TensorOptions stored_;
  Backend backend_;
  std::unique_ptr<kernels::LayerBackend> layers_;
  std::vector<Layer> program_;
  kernels::CudaGraphCache replays_;
  int64_t block_ = 1;
  int64_t thread_block_ = 0;
  int64_t weight_count_ = 0;
  /// About how many values the tape holds of a sample.
  int64_t taped_ = 1;
  bool has_regions_ = false;
  bool has_statistics_ = false;
  bool loaded_ = false;
  /// Where the images' channels are padded: the node whose maps have them, and else kNoNode.
  int input_layer_ = kNoNode;
};

}  // namespace temper::nn::fused
