#pragma once

#include <temper/nn/classifier.h>

#include <ATen/core/dispatch/Dispatcher.h>

namespace temper::nn::fused {

/// The ATen operations that one forward pass did on the images. It refers to the model's weights,
/// and holds no activations.
struct Trace {
  struct Value {
    /// A constant, or else a stand-in with the sizes, type and device.
    at::Tensor tensor;
    bool constant = false;
    /// Whether a constant is one sample's share, which is repeated for each.
    bool per_sample = false;
  };

  /// An argument, or an element of one that is a list.
  struct Position {
    size_t argument;
    std::optional<size_t> element;

    c10::IValue of(const std::vector<c10::IValue>& arguments) const;
    /// Sets the value at this position. A list that others share is left unchanged.
    void set(std::vector<c10::IValue>& arguments, const c10::IValue& value) const;
  };

  /// Values are named by their index.
  struct Step {
    /// A step without an operator is the end of a custom autograd function. Its result is its first
    /// operand, and `backward` takes its gradient to the next operands. The remaining operands are
    /// what `backward` reads.
    std::optional<c10::OperatorHandle> op;
    /// The arguments without their tensors, which are the operands at `positions`.
    std::vector<c10::IValue> arguments = {};
    std::vector<Position> positions = {};
    std::vector<int> operands = {};
    std::vector<int> results = {};
    bool with_grad = true;
    /// Integers that are multiples of the batch size, and hold the factor.
    std::vector<Position> per_sample = {};

    std::vector<Step> backward = {};
    int grad_output = 0;
    /// -1 where an input gets no gradient.
    std::vector<int> grad_inputs = {};

    std::string name() const { return op ? op->schema().name() : "a custom backward"; }
  };

  /// The first is the images.
  std::vector<Value> values;
  std::vector<Step> steps;
  int logits = 0;
  bool computes_constants = false;
  bool is_generalised = false;
  /// A hash of all that the model was seen to do, apart from its weights' values.
  size_t signature = 0;
  /// The 16-bit type that the model computes in by itself, if it has been traced in float32
  /// instead.
  std::optional<at::ScalarType> own_type;
};

/// What a network knows of its pass that the operations do not show.
struct TraceNotes {
  /// Why doing the operations again would not be doing what the model does.
  std::string obstacle;
  /// A hash of whatever else its code may branch on.
  size_t settings = 0;

  /// Null unless this thread is tracing.
  static TraceNotes* current();
};

/// Traces `model`, which is in eval mode, on `probe`. Throws Unsupported if doing the same
/// operations again would not be doing what the model does.
/// A model with an `own_type` is traced in float32.
Trace trace_of(const Classifier& model, const at::Tensor& probe,
               std::optional<at::ScalarType> own_type = {});

/// Makes a trace of two samples hold for any number, given one of three other samples.
void generalise(Trace& two, const Trace& three);

/// Does the same, given a generalised trace with the same signature.
void generalise_like(Trace& two, const Trace& earlier);

}  // namespace temper::nn::fused
