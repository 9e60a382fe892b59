#pragma once

#include <temper/io/formats/json.h>
#include <temper/io/formats/safetensors.h>

#include <ATen/core/ivalue.h>

namespace temper::io {

/// Where a graph is to compute, and in which type.
struct ExportedPlacement {
  at::TensorOptions options;
  /// The type of the images that the graph was exported with.
  at::ScalarType input_type;

  /// The model's own type becomes the one to compute in. Any other is part of what the model does.
  at::ScalarType placed(at::ScalarType type) const {
    const auto wanted = options.dtype().toScalarType();
    if (type == at::kComplexFloat) return c10::toComplexType(wanted);
    return type == input_type || type == at::kFloat ? wanted : type;
  }
};

/// The graph of a `torch.export` archive, run through libtorch's dispatcher under autograd.
/// Threads may share one.
class ExportedGraph {
 public:
  /// `weights` are keyed by the graph's names for them, and have been `placed` already.
  ExportedGraph(const Json& graph, const std::string& input, const Tensors& weights,
                const ExportedPlacement& placement, bool for_training);

  /// If `exported_batch` is not 0, sizes that were fixed at that batch are scaled to this one.
  /// That is a guess, which the caller has to check.
  at::Tensor run(const at::Tensor& images, int64_t exported_batch = 0) const;
  /// Whether the graph was exported with BatchNorm in train mode.
  bool updates_statistics() const { return updates_statistics_; }

 private:
  using Frame = std::vector<c10::IValue>;
  using Operand = std::function<c10::IValue(const Frame&)>;

  struct Step {
    std::function<void(Frame& stack)> call;
    std::vector<Operand> operands;
    /// One slot for each result, and one for each member of a result that is a list.
    std::vector<size_t> results;
    /// Slots that no later step reads.
    std::vector<size_t> released;
    /// Whether the step's second operand is a shape that may begin with the batch size.
    bool shapes_batch = false;
  };

  void add_steps(const Json& graph);
  /// Adds the steps of a `with torch.no_grad()` or a `with torch.autocast()`.
  void add_block(const Json& node);
  void add_step(const Json& node);
  void call_operation(Step& step, const Json& node);
  Operand operand(const Json& argument, bool& from_images);
  Operand reader(const std::string& name, bool& from_images);
  c10::IValue constant(const std::string& kind, const Json& value) const;
  size_t define(const std::string& name, bool from_images);

  struct Slot {
    bool from_images;
    size_t last_reader;
  };

  ExportedPlacement placement_;
  std::map<std::string, size_t> names_;
  std::vector<Slot> slots_;
  /// The images' slot, and then the weights.
  Frame start_;
  std::vector<Step> steps_;
  size_t output_ = 0;
  /// Whether BatchNorm may update its statistics and its counter.
  bool for_training_;
  bool updates_statistics_ = false;
  bool writes_in_place_ = false;
};

/// An archive writes a union as an object with one key.
std::pair<std::string, const Json&> unwrapped(const Json& choice);
/// The scalar type that an archive means by this number.
at::ScalarType exported_type(int64_t number);

}  // namespace temper::io
